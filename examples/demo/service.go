package main

import (
	"context"
	"net"
	"os"
	"os/exec"

	"github.com/verifierd/verifierd/examples/internal/process"
	"github.com/verifierd/verifierd/internal/datadir"
)

// A service is a running verifierd.
type service struct {
	*process.Server
	dir datadir.Dir
}

// startService runs verifierd with its data under files, and waits until it listens.
// If the listen address is taken, it uses any free loopback port.
func startService(ctx context.Context, program string, files datadir.Dir, listen string) (*service, error) {
	if free, err := net.Listen("tcp", listen); err == nil {
		_ = free.Close()
	} else {
		listen = "127.0.0.1:0"
	}
	dir := datadir.Dir(files.Path("data"))
	server, err := process.Start(ctx, exec.Command(program, "serve", "--data-dir", string(dir), "--listen", listen), os.Stderr)
	if err != nil {
		return nil, err
	}
	return &service{Server: server, dir: dir}, nil
}
