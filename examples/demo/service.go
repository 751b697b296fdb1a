package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/datadir"
)

// A service is a running verifierd.
type service struct {
	url     string
	dir     datadir.Dir
	process *os.Process
	exited  chan struct{}
	failure error // set before exited is closed
}

// startService runs verifierd with its data under files, and waits until it listens.
// If the listen address is taken, it uses any free loopback port.
func startService(ctx context.Context, program string, files datadir.Dir, listen string) (*service, error) {
	if free, err := net.Listen("tcp", listen); err == nil {
		_ = free.Close()
	} else {
		listen = "127.0.0.1:0"
	}
	s := &service{dir: datadir.Dir(files.Path("data")), exited: make(chan struct{})}
	cmd := exec.Command(program, "serve", "--data-dir", string(s.dir), "--listen", listen, "--log-format", "json")
	// The demo pins and revokes keys, so it must never find a real database.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "VERIFIERD_") && !strings.HasPrefix(variable, "VERIFIERD_POSTGRES_BIN=")
	})
	// Give the service its own process group. Otherwise it would get both Ctrl-C and the
	// signal from stop, and a second signal interrupts its graceful shutdown.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	log, err := cmd.StderrPipe()
	if err != nil {
		return nil, fmt.Errorf("read the log of %s: %w", program, err)
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start verifierd: %w", err)
	}
	s.process = cmd.Process
	listening := make(chan string, 1)
	go func() {
		defer close(s.exited)
		for lines := bufio.NewScanner(log); lines.Scan(); {
			var entry struct {
				Level   string `json:"level"`
				Message string `json:"msg"`
				URL     string `json:"url"`
			}
			if json.Unmarshal(lines.Bytes(), &entry) != nil || entry.Level != "INFO" {
				fmt.Fprintln(os.Stderr, lines.Text())
			} else if entry.Message == "listening" {
				listening <- entry.URL
			}
		}
		if err := cmd.Wait(); err != nil {
			s.failure = fmt.Errorf("%s serve: %w", program, err)
		}
	}()
	select {
	case s.url = <-listening:
		return s, nil
	case <-s.exited:
	case <-ctx.Done():
	}
	return nil, errors.Join(errors.New("the service did not start"), s.stop())
}

func (s *service) stop() error {
	_ = s.process.Signal(syscall.SIGTERM) // it may have ended already
	<-s.exited
	return s.failure
}
