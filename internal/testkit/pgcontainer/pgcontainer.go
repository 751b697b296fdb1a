// Package pgcontainer runs the tests' PostgreSQL in a container where an engine
// answers. It is apart from pgtest because testcontainers is slow to compile.
package pgcontainer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/testcontainers/testcontainers-go"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

const (
	// ImageVariable names an image that, like the official one, reads
	// POSTGRES_PASSWORD and runs its arguments. With it set, an engine must answer.
	ImageVariable = "VERIFIERD_TEST_POSTGRES_IMAGE"
	// SwitchVariable set to "off" uses the embedded server without looking for an engine.
	SwitchVariable = "VERIFIERD_TEST_CONTAINERS"
	// NetworkVariable set to "host" suits an engine that cannot publish ports.
	NetworkVariable = "VERIFIERD_TEST_CONTAINER_NETWORK"

	defaultImage = "postgres:17-alpine"
	probeTimeout = 10 * time.Second
	startTimeout = 2 * time.Minute
)

// Main replaces pgtest.Main; pgtest.URL and pgtest.Pool then use the container.
func Main(m *testing.M) int { return pgtest.MainWith(m, Start) }

// Start runs PostgreSQL in a container, or embedded if no engine answers.
func Start(ctx context.Context) (url string, stop func() error, err error) {
	if os.Getenv(SwitchVariable) == "off" {
		return pgtest.Embedded(ctx)
	}
	image := os.Getenv(ImageVariable)
	if err := probeEngine(ctx); err != nil {
		if image != "" {
			return "", nil, fmt.Errorf("%s is set, but no container engine answers: %w", ImageVariable, err)
		}
		return pgtest.Embedded(ctx)
	}
	return run(ctx, cmp.Or(image, defaultImage), os.Getenv(NetworkVariable) == "host")
}

func probeEngine(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // how testcontainers may report a missing engine
			err = fmt.Errorf("%v", cause)
		}
	}()
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return err
	}
	defer provider.Close()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return provider.Health(ctx)
}

func run(ctx context.Context, image string, hostNetwork bool) (url string, stop func() error, err error) {
	password := rand.Text()
	options := []testcontainers.ContainerCustomizer{
		testcontainers.WithEnv(map[string]string{"POSTGRES_PASSWORD": password}),
		testcontainers.WithCmd("postgres", "-c", "max_connections=200"),
	}
	var address string
	if hostNetwork {
		free, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return "", nil, err
		}
		address = free.Addr().String()
		options = append(options,
			testcontainers.WithCmdArgs("-c", "listen_addresses=127.0.0.1", "-p", strconv.Itoa(free.Addr().(*net.TCPAddr).Port)),
			testcontainers.WithHostConfigModifier(func(host *container.HostConfig) { host.NetworkMode = "host" }))
		_ = free.Close()
	} else {
		options = append(options, testcontainers.WithExposedPorts("5432/tcp"))
	}

	server, err := testcontainers.Run(ctx, image, options...)
	stop = func() error { return testcontainers.TerminateContainer(server) }
	if err == nil && !hostNetwork {
		address, err = server.PortEndpoint(ctx, "5432/tcp", "")
	}
	url = "postgres://postgres:" + password + "@" + address + "/postgres?sslmode=disable"
	if err == nil {
		err = awaitConnection(ctx, url)
	}
	if err != nil {
		return "", nil, errors.Join(fmt.Errorf("run %s: %w", image, err), stop())
	}
	return url, stop, nil
}

// awaitConnection cannot be fooled by the image's first, temporary server, which has no TCP.
func awaitConnection(ctx context.Context, url string) error {
	for giveUp := time.Now().Add(startTimeout); ; time.Sleep(100 * time.Millisecond) {
		pool, err := postgres.Connect(ctx, url, 1)
		if err == nil {
			pool.Close()
			return nil
		}
		if ctx.Err() != nil || time.Now().After(giveUp) {
			return err
		}
	}
}
