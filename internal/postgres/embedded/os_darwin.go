package embedded

import (
	"errors"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"
)

// startTied starts a child that shuts down when this program ends. macOS has no
// signal for that, so a shell waits for our end of a pipe to close.
func startTied(cmd *exec.Cmd) (wait func() error, err error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	watcher := account{}.command("/bin/sh", "-c", `read line; kill -INT "$0"`, strconv.Itoa(cmd.Process.Pid))
	_, err = watcher.StdinPipe()
	if err == nil {
		err = watcher.Start()
	}
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill())
	}
	return func() error {
		err := cmd.Wait()
		_ = watcher.Process.Kill()
		_ = watcher.Wait()
		return err
	}, nil
}

// passDir hands a child an open directory, and returns the child's name for it.
func passDir(cmd *exec.Cmd, dir *os.File) string {
	cmd.ExtraFiles = append(cmd.ExtraFiles, dir)
	return dir.Name()
}

func passSocketDir(cmd *exec.Cmd, dir *os.File) (name string, release func(), err error) {
	return shortAlias(passDir(cmd, dir))
}

// workIn makes an open directory a child's working directory.
func workIn(cmd *exec.Cmd, dir *os.File) { cmd.Dir = dir.Name() }

// exchange swaps two directories in one atomic step.
func exchange(a, b string) error { return unix.RenamexNp(a, b, unix.RENAME_SWAP) }

// memoryBytes is the machine's memory, and 0 if unknown.
func memoryBytes() uint64 {
	total, _ := unix.SysctlUint64("hw.memsize")
	return total
}
