package embedded

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// startTied starts a child that shuts down when the calling thread ends.
func startTied(cmd *exec.Cmd) (wait func() error, err error) {
	cmd.SysProcAttr.Pdeathsig = syscall.SIGINT
	return cmd.Wait, cmd.Start()
}

// passDir hands a child an open directory, and returns the child's name for it.
// The name is short, and needs no right to the directories above.
func passDir(cmd *exec.Cmd, dir *os.File) string {
	cmd.ExtraFiles = append(cmd.ExtraFiles, dir)
	return "/proc/self/fd/" + strconv.Itoa(2+len(cmd.ExtraFiles))
}

func passSocketDir(cmd *exec.Cmd, dir *os.File) (name string, release func(), err error) {
	return passDir(cmd, dir), func() {}, nil
}

// workIn makes an open directory a child's working directory. The child changes to it before its
// descriptors are renumbered, and needs no right to the directories above.
func workIn(cmd *exec.Cmd, dir *os.File) {
	cmd.Dir = "/proc/self/fd/" + strconv.Itoa(int(dir.Fd()))
}

// exchange swaps two directories in one atomic step.
func exchange(a, b string) error {
	return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
}

// memoryBytes is the machine's memory or the container's limit, and 0 if unknown.
func memoryBytes() uint64 {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info)
	total := uint64(info.Totalram) * uint64(info.Unit) //nolint:unconvert // narrower on 32-bit machines
	for _, file := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(file)
		if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			total = min(total, limit)
		}
	}
	return total
}
