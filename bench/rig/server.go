// Package rig runs the built server for a benchmark, and reads what it costs.
package rig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/datadir"
)

// Server is a running verifierd with its embedded PostgreSQL.
type Server struct {
	URL, Token string
	Dir        datadir.Dir

	process *exec.Cmd
	exited  chan error
}

// Start runs "binary serve" on a data directory, and waits until it listens.
func Start(binary string, dir datadir.Dir, flags ...string) (*Server, error) {
	flags = append([]string{"serve", "--listen", "127.0.0.1:0", "--data-dir", string(dir), "--log-level", "warn"}, flags...)
	s := &Server{Dir: dir, process: exec.Command(binary, flags...), exited: make(chan error, 1)}
	s.process.Stderr = os.Stderr
	// A throwaway server should leave nothing in the user's state directory.
	s.process.Env = append(os.Environ(), "XDG_STATE_HOME="+dir.Path("state"))
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	go func() { s.exited <- s.process.Wait() }()
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); {
		select {
		case err := <-s.exited:
			return nil, fmt.Errorf("the server did not start: %w", err)
		case <-time.After(50 * time.Millisecond):
		}
		s.URL, _ = dir.Announced() // empty until the server is listening
		if s.URL != "" {
			var err error
			s.Token, err = dir.Read(datadir.AdminToken)
			return s, err
		}
	}
	return nil, errors.Join(errors.New("the server did not start in time"), s.Stop())
}

// Stop drains the server.
func (s *Server) Stop() error {
	if err := s.process.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return <-s.exited
}

// Call sends an admin's request, and copies a successful answer to out.
func (s *Server) Call(method, path string, body any, out io.Writer) (err error) {
	var sent []byte
	if body != nil {
		sent, err = json.Marshal(body)
		if err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, s.URL+path, bytes.NewReader(sent))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+s.Token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		answer, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	_, err = io.Copy(out, response.Body)
	return err
}
