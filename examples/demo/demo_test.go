package main

import (
	"bufio"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/binarytest"
)

// asDemo makes the test binary the demo, which saves building it.
const asDemo = "RUN_AS_DEMO"

func TestMain(m *testing.M) {
	if os.Getenv(asDemo) != "" {
		main()
		return
	}
	os.Exit(binarytest.Main(m, (*testing.M).Run))
}

func shell(line string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", "exec "+line)
	cmd.Env = binarytest.Environ()
	return cmd
}

func wantOneAccept(t *testing.T, curl string) {
	t.Helper()
	for _, want := range []string{`"accepted":true`, `"reason":"nonce_replayed"`} {
		if output, err := shell(curl).Output(); err != nil || !strings.Contains(string(output), want) {
			t.Errorf("%s: got %s, %v; want %s", curl, output, err, want)
		}
	}
}

// wantConsole signs in as the demo's output says.
func wantConsole(t *testing.T, output string) {
	t.Helper()
	console := regexp.MustCompile(`(?m)^  (http\S+/console)$`).FindStringSubmatch(output)[1]
	cat := regexp.MustCompile(`(?m)^  (cat .*)$`).FindStringSubmatch(output)[1]
	page, err := shell(`curl -sSL -b /dev/null -d "token=$(` + cat + `)" ` + console + "/sign-in").Output()
	if err != nil || !strings.Contains(string(page), "segment_out_of_order") {
		t.Errorf("the console shows %s, %v", page, err)
	}
}

func TestTheDemoRunsTwiceAndWhatItPrintsWorks(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	dir := filepath.Join(t.TempDir(), "the demo's files")
	demo := func(flags ...string) *exec.Cmd {
		cmd := exec.Command(os.Args[0], append(flags, "-verifierd", binarytest.Path(t, "verifierd"), "-dir", dir, "-listen", taken.Addr().String())...)
		cmd.Env, cmd.Stderr = append(os.Environ(), asDemo+"=1", "VERIFIERD_DATABASE_URL=not for the demo"), t.Output()
		return cmd
	}
	curlLine := regexp.MustCompile(`(?m)^  (curl .*)$`)

	output, err := demo().Output()
	verdicts := regexp.MustCompile(`ACCEPTED|\w+ at receipt \d`).FindAllString(string(output), -1)
	const want = "ACCEPTED, nonce_replayed at receipt 4, output_mismatch at receipt 4, parent_mismatch at receipt 3, cosignature_required at receipt 3, key_revoked at receipt 3"
	if err != nil || strings.Join(verdicts, ", ") != want {
		t.Fatalf("got %v and\n%s", err, output)
	}
	// Another test may have the printed port by now.
	restart := regexp.MustCompile(`(?m)^  (.* serve .* --listen )(\S+)$`).FindStringSubmatch(string(output))
	server := binarytest.Start(t, shell(restart[1]+"127.0.0.1:0"), filepath.Join(dir, "data"))
	wantOneAccept(t, strings.Replace(curlLine.FindStringSubmatch(string(output))[1], "http://"+restart[2], server.URL, 1))
	wantConsole(t, strings.ReplaceAll(string(output), "http://"+restart[2], server.URL))
	if err := server.Stop(); err != nil {
		t.Fatal(err)
	}

	staying := demo("-stay")
	printed, err := staying.StdoutPipe()
	if err == nil {
		err = staying.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	var curl string
	for lines := bufio.NewScanner(printed); lines.Scan() && !strings.Contains(lines.Text(), "Ctrl-C"); {
		if match := curlLine.FindStringSubmatch(lines.Text()); match != nil {
			curl = match[1]
		}
	}
	wantOneAccept(t, curl)
	if err := errors.Join(staying.Process.Signal(os.Interrupt), staying.Wait()); err != nil {
		t.Errorf("after Ctrl-C: %v", err)
	}
}
