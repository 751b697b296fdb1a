package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// restartInterval is the least time between two starts, so that a server that keeps dying does
// not keep a core busy.
const restartInterval = time.Second

// A supervisor is a goroutine that starts PostgreSQL again whenever it dies.
type supervisor struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error // why a restart failed; set before done is closed
}

// supervise starts the supervisor of a running server.
func (s *Server) supervise(user account, programs string, log *slog.Logger) {
	ctx, cancel := context.WithCancel(context.Background())
	s.supervisor = &supervisor{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(s.supervisor.done)
		s.supervisor.err = s.keepRunning(ctx, user, programs, log)
	}()
}

// keepRunning returns nil when ctx ends, or an error if a restart fails. A server that cannot
// start needs its operator, so there is no second attempt.
func (s *Server) keepRunning(ctx context.Context, user account, programs string, log *slog.Logger) error {
	for {
		mayRestart := time.After(restartInterval)
		select {
		case <-ctx.Done():
			return nil
		case <-s.process.done:
		}
		cause := s.process.err
		log.Error("the embedded PostgreSQL has ended, so starting it again", "error", cause)
		select {
		case <-ctx.Done():
			return nil
		case <-mayRestart:
		}
		if err := s.boot(ctx, user, programs, log); err != nil && ctx.Err() == nil {
			return errors.Join(cause, fmt.Errorf("restart PostgreSQL: %w", err))
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

// stop ends the supervision, but not PostgreSQL. It returns the error of a failed restart.
func (v *supervisor) stop() error {
	v.cancel()
	<-v.done
	return v.err
}
