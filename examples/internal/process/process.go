// Package process runs the servers that an example needs.
package process

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// A Server is a running program.
type Server struct {
	// URL is the address that the program logged.
	URL string

	process *os.Process
	exited  chan struct{}
	failure error // set before exited is closed
}

var listening = regexp.MustCompile(`msg=listening.* url=(\S+)`)

// Start runs a command, and waits until it logs "msg=listening url=URL" on standard error.
// It copies the log to problems, apart from the lines of level INFO.
//
// The command gets this process's environment and then cmd.Env. Settings of verifierd and
// attest are not inherited: an example pins and revokes keys, so it must never find a real
// database.
func Start(ctx context.Context, cmd *exec.Cmd, problems io.Writer) (*Server, error) {
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isSetting), cmd.Env...)
	// Give the server its own process group. Otherwise it would get both Ctrl-C and the
	// signal from Stop, and a second signal interrupts its graceful shutdown.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	log, err := cmd.StderrPipe()
	if err != nil {
		return nil, fmt.Errorf("read the log of %s: %w", cmd, err)
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd, err)
	}
	s := &Server{process: cmd.Process, exited: make(chan struct{})}
	url := make(chan string, 1)
	go func() {
		defer close(s.exited)
		for lines := bufio.NewScanner(log); lines.Scan(); {
			if match := listening.FindStringSubmatch(lines.Text()); match != nil {
				url <- match[1]
			} else if !strings.Contains(lines.Text(), "level=INFO") {
				fmt.Fprintln(problems, lines.Text())
			}
		}
		if err := cmd.Wait(); err != nil {
			s.failure = fmt.Errorf("%s: %w", cmd, err)
		}
	}()
	select {
	case s.URL = <-url:
		return s, nil
	case <-s.exited:
	case <-ctx.Done():
	}
	return nil, errors.Join(fmt.Errorf("%s did not start", cmd), s.Stop())
}

func isSetting(variable string) bool {
	if strings.HasPrefix(variable, "VERIFIERD_POSTGRES_BIN=") {
		return false
	}
	return strings.HasPrefix(variable, "VERIFIERD_") || strings.HasPrefix(variable, "ATTEST_")
}

// Exited is closed when the program has ended.
func (s *Server) Exited() <-chan struct{} { return s.exited }

// Stop ends the program and waits for it. It returns an error if the program failed, and
// may be called more than once.
func (s *Server) Stop() error {
	_ = s.process.Signal(syscall.SIGTERM) // it may have ended already
	<-s.exited
	return s.failure
}
