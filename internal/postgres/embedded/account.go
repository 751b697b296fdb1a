package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// privateGroup is a reserved group id that no account has. Linux lets a process inspect another
// (through ptrace or /proc/PID) only if both user and group match, so this group keeps out other
// programs that run as nobody.
const privateGroup = 65529

// account is who PostgreSQL runs as. The zero value is the current user.
type account struct{ *syscall.Credential }

// defaultAccount returns the current user. For root it returns the user nobody, because PostgreSQL
// refuses to run as root.
func defaultAccount() (account, error) {
	if os.Geteuid() != 0 {
		return account{}, nil
	}
	if runtime.GOOS != "linux" {
		return account{}, errors.New("PostgreSQL does not run as root: run verifierd as an ordinary user, or give it a database URL")
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return account{}, fmt.Errorf("PostgreSQL does not run as root, and needs the account nobody: %w", err)
	}
	uid, err := strconv.ParseUint(nobody.Uid, 10, 32)
	return account{&syscall.Credential{Uid: uint32(uid), Gid: privateGroup}}, err
}

// accountFor returns the account for the server in home. If root opens another user's database,
// the server runs as that user, so that the files stay theirs.
func accountFor(home string) (account, error) {
	info, err := os.Stat(home)
	if err != nil {
		return account{}, err
	}
	if owner := info.Sys().(*syscall.Stat_t); os.Geteuid() == 0 && owner.Uid != 0 {
		return account{&syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}}, nil
	}
	return defaultAccount()
}

// command prepares a program to run as the account. The program gets none of our secrets or PG*
// variables. It has its own process group, so that Ctrl-C in a terminal does not reach it.
func (a account) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = "/"
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name != "PATH" && name != "LD_LIBRARY_PATH"
	}), "LC_ALL=C", "TZ=UTC")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: a.Credential}
	return cmd
}

// adopt opens one of the server's directories, gives it to the account, and closes it to everyone
// else. The directory may be new, or a copy that root restored.
func (a account) adopt(path string) (*os.File, error) {
	if a.Credential != nil {
		if err := a.chownTree(path); err != nil {
			return nil, fmt.Errorf("give %s to user %d, since PostgreSQL does not run as root: %w", path, a.Uid, err)
		}
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := dir.Chmod(0o700); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

func (a account) chownTree(path string) error {
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	info, err := root.Stat(".")
	if err != nil || info.Sys().(*syscall.Stat_t).Uid == a.Uid {
		return err
	}
	// Root must not follow a link that the directory's owner could have planted.
	if link, err := os.Lstat(path); err != nil || !os.SameFile(link, info) {
		return errors.Join(errors.New("it is a link to a directory of another user"), err)
	}
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		return root.Lchown(name, int(a.Uid), int(a.Gid))
	})
	if err != nil {
		return err
	}
	return root.Lchown(".", int(a.Uid), int(a.Gid)) // last, so that an interrupted change is taken up again
}
