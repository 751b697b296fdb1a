package embedded

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// tailLines is how many of a program's last lines of output are quoted when it fails.
const tailLines = 6

// process is a child that ends when this program does.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

func spawn(cmd *exec.Cmd, log *slog.Logger) (*process, error) {
	output, sink := io.Pipe()
	cmd.Stdout = sink
	cmd.Stderr = sink
	cmd.WaitDelay = time.Second // a killed server's children keep its output open
	name := filepath.Base(cmd.Path)
	p := &process{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux signals a child when the thread that started it ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		wait, err := startTied(cmd)
		started <- err
		if err != nil {
			return
		}
		tail := make(chan string)
		go func() { tail <- relay(output, log) }()
		err = wait()
		_ = sink.Close()
		if last := <-tail; err != nil {
			p.err = fmt.Errorf("%s: %w\n%s", name, err, last)
		}
		close(p.done)
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return p, nil
}

// runToEnd runs a program and waits for it. It interrupts the program if ctx ends first.
func runToEnd(ctx context.Context, cmd *exec.Cmd, log *slog.Logger) error {
	p, err := spawn(cmd, log)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		_ = p.interrupt()
		return context.Cause(ctx)
	case <-p.done:
		return p.err
	}
}

// interrupt asks for PostgreSQL's fast shutdown, and waits for it.
func (p *process) interrupt() error {
	_ = p.cmd.Process.Signal(os.Interrupt) // fails only if it has already ended
	<-p.done
	return p.err
}

// relay logs a program's output, and returns its last lines.
func relay(output io.Reader, log *slog.Logger) string {
	var tail []string
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		line = strings.TrimSpace(line)
		if line != "" {
			level := slog.LevelDebug
			if strings.HasPrefix(line, "WARNING:") || strings.HasPrefix(line, "PANIC:") {
				level = slog.LevelWarn
			}
			log.Log(context.Background(), level, "postgres", "line", line)
			tail = append(tail[max(0, len(tail)-tailLines+1):], line)
		}
		if err != nil {
			return strings.Join(tail, "\n")
		}
	}
}
