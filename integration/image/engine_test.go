//go:build image

// Package image tests the container images and compose.yaml. `make test-image` builds
// the images, and starts the engine that these tests call.
package image

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/pgcontainer"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

// hangTimeout only keeps a broken test from hanging, so it allows for a busy machine.
const hangTimeout = 2 * time.Minute

var image = os.Getenv("VERIFIERD_TEST_IMAGE")

func TestMain(m *testing.M) {
	if image == "" || attestImage == "" || os.Getenv("CONTAINER_HOST") == "" || os.Getenv("DOCKER_HOST") == "" {
		fmt.Fprintln(os.Stderr, "run these tests with `make test-image`")
		os.Exit(1)
	}
	os.Exit(pgcontainer.Main(m))
}

func try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), hangTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func must(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := try(program, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, args, err, output)
	}
	return output
}

// await repeats a podman command until it succeeds and prints the text.
func await(t *testing.T, text string, args ...string) {
	t.Helper()
	for giveUp := time.Now().Add(hangTimeout); ; time.Sleep(200 * time.Millisecond) {
		output, err := try("podman", args...)
		if err == nil && strings.Contains(output, text) {
			return
		} else if time.Now().After(giveUp) {
			t.Fatalf("podman %s: got %v and %q, want %q", args, err, output, text)
		}
	}
}

func awaitHealthy(t *testing.T, container string) {
	t.Helper()
	await(t, "", "healthcheck", "run", container)
}

func freePorts(t *testing.T, count int) (ports []string) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports
}

// pinDeployer returns a source of never-seen requests that the server accepts.
func pinDeployer(admin *servertest.Caller) func() issuertest.Object {
	issuer := issuertest.New(1, time.Now())
	key := issuer.NewKey("acme")
	admin.Do("POST", "/admin/keys", issuertest.Object{"deployer": key.Deployer, "public_key": key.PublicKey}).Want(201)
	return func() issuertest.Object { return issuer.Sign(key, nil, receipt.SignedDAG).Request() }
}

func wantReason(c *servertest.Caller, request issuertest.Object, want api.Reason) {
	c.T.Helper()
	if got := servertest.Decode[api.Verdict](c.Do("POST", "/verify", request), 200, 422); got.Reason != want {
		c.T.Errorf("%s: got %q (%s), want %q", c.URL, got.Reason, got.Detail, want)
	}
}

func logKey(c *servertest.Caller) string {
	c.T.Helper()
	return string(c.Do("GET", "/log/key", nil).Want(200).Body)
}
