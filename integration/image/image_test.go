//go:build image

package image

import (
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

const maxImageBytes = 40 << 20

func TestTheImageIsSmallAndNotRoot(t *testing.T) { wantSmallAndNotRoot(t, image) }

func wantSmallAndNotRoot(t *testing.T, image string) {
	user, size, _ := strings.Cut(must(t, "podman", "image", "inspect", "--format={{.Config.User}} {{.Size}}", image), " ")
	t.Logf("the image has %s bytes", size)
	if bytes, err := strconv.Atoi(size); err != nil || bytes > maxImageBytes || user != "65532:65532" {
		t.Errorf("got user %q and %s bytes, want 65532:65532 and at most %d", user, size, maxImageBytes)
	}
}

func wantRefusal(t *testing.T, cause string, flags ...string) {
	t.Helper()
	output, err := try("podman", append(append([]string{"run", "--rm", "--network=host", "--env=VERIFIERD_LISTEN=127.0.0.1:0"}, flags...), image)...)
	if err == nil || !strings.Contains(output, cause) {
		t.Errorf("got %v and %q, want a failure with %q", err, output, cause)
	}
}

func TestTheImageDemandsADatabaseURL(t *testing.T) {
	wantRefusal(t, "a database URL is required")
}

func TestAContainerDrainsAndItsSuccessorCarriesOn(t *testing.T) {
	const name = "verifierd"
	address, database := "127.0.0.1:"+freePorts(t, 1)[0], "--env=VERIFIERD_DATABASE_URL="+pgtest.URL(t)
	admin := &servertest.Caller{T: t, URL: "http://" + address, Token: rand.Text() + rand.Text()}
	start := func() {
		must(t, "podman", "run", "--detach", "--replace", "--name", name, "--network=host", "--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL",
			"--volume=data:/data", database, "--env=VERIFIERD_LISTEN="+address, "--env=VERIFIERD_ADMIN_TOKEN="+admin.Token, image)
		awaitHealthy(t, name)
	}
	t.Cleanup(func() {
		t.Log(must(t, "podman", "logs", name))
		must(t, "podman", "rm", "--force", name)
	})
	start()
	fresh, key := pinDeployer(admin), logKey(admin)
	request := fresh()

	finish := beginVerify(t, admin, issuertest.JSON(request))
	must(t, "podman", "kill", "--signal=TERM", name)
	await(t, "draining", "logs", name)
	if status := finish(); status != "200 OK" {
		t.Errorf("the request in flight got %s", status)
	}
	if status := must(t, "podman", "wait", name); status != "0" {
		t.Errorf("the container ended with status %s", status)
	}

	wantRefusal(t, "the log key is missing", database)
	start()
	wantReason(admin, request, api.NonceReplayed)
	wantReason(admin, fresh(), "")
	if got := logKey(admin); got != key {
		t.Errorf("the log key changed from %s to %s", key, got)
	}
}

// beginVerify returns once the server is reading the body. finish sends the rest, and returns the status.
func beginVerify(t *testing.T, c *servertest.Caller, body []byte) (finish func() string) {
	reader, writer := io.Pipe()
	request, err := http.NewRequestWithContext(t.Context(), "POST", c.URL+"/verify", reader)
	if err != nil {
		t.Fatal(err)
	}
	request.ContentLength = int64(len(body))
	request.Header = http.Header{"Authorization": {"Bearer " + c.Token}, "Expect": {"100-continue"}}
	status := make(chan string, 1)
	go func() {
		response, err := (&http.Transport{ExpectContinueTimeout: hangTimeout}).RoundTrip(request)
		if err != nil {
			status <- err.Error()
			return
		}
		_ = response.Body.Close()
		status <- response.Status
	}()
	_, _ = writer.Write(body[:1]) // a failure shows in the status
	return func() string {
		_, _ = writer.Write(body[1:])
		_ = writer.Close()
		return <-status
	}
}
