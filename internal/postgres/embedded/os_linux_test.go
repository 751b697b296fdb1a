package embedded

import (
	"fmt"
	"os"
	"os/exec"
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
