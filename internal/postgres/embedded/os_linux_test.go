package embedded

import (
	"archive/tar"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestOnlyTheServersAccountReachesItsFiles(t *testing.T) {
	t.Parallel()
	dir := publicDir(t)
	server := start(t, dir)
	user, err := defaultAccount()
	check(t, err)
	reaches := func(user account, path string) bool {
		err := user.command("/bin/sh", "-c", `cd -P "$0"`, path).Run()
		if _, refused := err.(*exec.ExitError); !refused { //nolint:errorlint // Run does not wrap it
			check(t, err)
		}
		return err == nil
	}
	cwd := fmt.Sprintf("/proc/%d/cwd", postmasterPID(t, dir))
	equal(t, reaches(user, cwd), true)
	if os.Geteuid() == 0 { // only root can act as someone else
		otherDaemon := account{&syscall.Credential{Uid: user.Uid, Gid: 65534}}
		for _, path := range []string{cwd, server.runPath(), server.dataPath()} {
			equal(t, reaches(otherDaemon, path), false)
		}
		equal(t, reaches(user, cwd+"/.."), false)
	}
}

func TestNamesWhatTheDownloadedBuildLacks(t *testing.T) {
	path, err := Program("postgres")
	check(t, err)
	program, err := os.ReadFile(path)
	check(t, err)
	for want, rename := range map[string]*strings.Replacer{
		"it needs the library lix":  strings.NewReplacer("\x00lib", "\x00lix"),
		"it needs a dynamic loader": strings.NewReplacer("/ld-linux", "/no-linux"),
	} {
		t.Run(want, func(t *testing.T) {
			// This is a real server, which asks for something that no machine has.
			archive := archiveOf(t, entry{tar.TypeReg, "pg/bin/postgres", rename.Replace(string(program))})
			bareMachine(t, archive, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) })
			_, err := Start(t.Context(), t.TempDir(), quiet)
			fails(t, err, want)
		})
	}
}
