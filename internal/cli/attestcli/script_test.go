package attestcli_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/text/encoding/unicode"

	"github.com/verifierd/verifierd/internal/cli/attestcli"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestMain(m *testing.M) {
	// The race detector would otherwise hold each command for a second as it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	testscript.Main(m, map[string]func(){"attest": func() { os.Exit(attestcli.Main()) }})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", os.Getenv("GORACE"))
			env.Setenv("LOCAL", doctest.FreeAddress(t))
			env.Setenv("PUBLIC", doctest.FreeAddress(t))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"accepted": accepted, "await": await, "exits": exits, "windows": windows,
		},
	})
}

// consumerIn pins each DEPLOYER.key.pub in dir.
func consumerIn(dir string) *attesttest.Consumer {
	consumer := attesttest.NewConsumer()
	for _, path := range must.Get(filepath.Glob(filepath.Join(dir, "*.key.pub"))) {
		block, _ := pem.Decode(must.Get(os.ReadFile(path)))
		deployer, _, _ := strings.Cut(filepath.Base(path), ".")
		consumer.Pin(deployer, must.Get(x509.ParsePKIXPublicKey(block.Bytes)).(ed25519.PublicKey))
	}
	return consumer
}

// accepted BUNDLE OUTPUT runs the predicate.
func accepted(ts *testscript.TestScript, negated bool, args []string) {
	err := consumerIn(ts.MkAbs(".")).AcceptJSON([]byte(ts.ReadFile(args[0])), ts.ReadFile(args[1]))
	if (err != nil) != negated {
		ts.Fatalf("the verdict's error is %v", err)
	}
}

// await ADDRESS waits for a listener.
func await(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", args[0]); err == nil {
			ts.Check(conn.Close())
			return
		}
	}
	ts.Fatalf("nothing listens on %s", args[0])
}

// exits CODE COMMAND... wants that exit code, and nothing on standard output.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec(args[1], args[2:]...); err == nil || err.Error() != "exit status "+args[0] || ts.ReadFile("stdout") != "" {
		ts.Fatalf("got %v, want exit status %s and no output", err, args[0])
	}
}

// windows FILE writes FILE.bom and FILE.utf16, with CRLF.
func windows(ts *testscript.TestScript, _ bool, args []string) {
	text := jsontext.Value(ts.ReadFile(args[0]))
	if text.IsValid() {
		ts.Check(text.Indent())
	}
	text = append([]byte("\uFEFF"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".bom"), text, 0o600))
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder()
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".utf16"), must.Get(utf16.Bytes(text)), 0o600))
}

func TestGuide(t *testing.T) {
	page, dir := doctest.Read(t, "../../../docs/producers.md"), t.TempDir()
	ports := strings.NewReplacer("127.0.0.1:8471", doctest.FreeAddress(t), "127.0.0.1:8472", doctest.FreeAddress(t))
	printed := doctest.Shell(t, dir, ports.Replace(strings.Join(page.Code(t, "sh"), "\n")))

	consumer := consumerIn(dir)
	for _, name := range []string{"plan", "notes", "text", "final"} {
		path := filepath.Join(dir, name)
		if err := consumer.AcceptJSON(must.Get(os.ReadFile(path+".json")), string(must.Get(os.ReadFile(path+".txt")))); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if !strings.Contains(printed, `"receipt_id"`) {
		t.Errorf("curl got no receipt:\n%s", printed)
	}

	var streamed []byte
	for text := range strings.Lines(doctest.Go(t, dir, page.Code(t, "go")[0])) {
		var line struct {
			Bundle jsontext.Value `json:"bundle"`
			Output []byte         `json:"output_base64"`
		}
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatal(err)
		}
		if err := consumer.AcceptJSON(line.Bundle, string(line.Output)); err != nil {
			t.Fatal(err)
		}
		streamed = append(streamed, line.Output...)
	}
	if string(streamed) != "High tide is at 06:12." {
		t.Errorf("the program streamed %q", streamed)
	}
}
