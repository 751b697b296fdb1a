//go:build image

package image

import (
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
)

var attestImage = os.Getenv("VERIFIERD_TEST_ATTEST_IMAGE")

func TestTheAttestImageIsSmallAndNotRoot(t *testing.T) { wantSmallAndNotRoot(t, attestImage) }

// fetch returns the body of a request's answer, which must have the status.
func fetch(t *testing.T, method, url, token, body string, wantStatus int) []byte {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != wantStatus {
		t.Fatalf("%s %s: got %s and %v: %s", method, url, response.Status, err, text)
	}
	return text
}

func TestTheAttestContainerSignsAndAnswersProbes(t *testing.T) {
	const name = "attest"
	secrets := t.TempDir()
	if err := os.Chown(secrets, 65532, 65532); err != nil {
		t.Fatal(err)
	}
	must(t, "podman", "run", "--rm", "--network=host", "--volume="+secrets+":/secrets", attestImage, "keygen", "--out", "/secrets/acme.key")

	ports, token := freePorts(t, 2), rand.Text()+rand.Text()
	local, metrics := "127.0.0.1:"+ports[0], "127.0.0.1:"+ports[1]
	must(t, "podman", "run", "--detach", "--name", name, "--network=host", "--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL",
		"--volume="+secrets+":/secrets:ro", "--env=ATTEST_KEY=/secrets/acme.key", "--env=ATTEST_DEPLOYER=acme", "--env=ATTEST_TOKEN="+token,
		"--env=ATTEST_LISTEN="+local, "--env=ATTEST_METRICS_LISTEN="+metrics, attestImage)
	t.Cleanup(func() {
		t.Log(must(t, "podman", "logs", name))
		must(t, "podman", "rm", "--force", name)
	})
	awaitHealthy(t, name)

	const request = `{"system_id": "planner", "output": "plan"}`
	var answer struct {
		Bundle *attest.Chain `json:"bundle"`
	}
	if err := json.Unmarshal(fetch(t, "POST", "http://"+local+"/sign", token, request, 200), &answer); err != nil {
		t.Fatal(err)
	}
	if err := consumerOf(t, filepath.Join(secrets, "acme.key")).Accept(answer.Bundle, "plan"); err != nil {
		t.Error(err)
	}
	fetch(t, "GET", "http://"+metrics+"/healthz", "", "", 200)
	fetch(t, "POST", "http://"+metrics+"/sign", token, request, 404)
	if text := fetch(t, "GET", "http://"+metrics+"/metrics", "", "", 200); !strings.Contains(string(text), "attest_cache_bytes") {
		t.Errorf("the metrics are:\n%s", text)
	}

	must(t, "podman", "kill", "--signal=TERM", name)
	if status := must(t, "podman", "wait", name); status != "0" {
		t.Errorf("the container ended with status %s", status)
	}
}

// consumerOf returns a consumer that has pinned a key file for acme.
func consumerOf(t *testing.T, keyFile string) *attesttest.Consumer {
	text, err := os.ReadFile(keyFile)
	if err != nil {
		t.Fatal(err)
	}
	key, err := attest.ParsePrivateKey(text)
	if err != nil {
		t.Fatal(err)
	}
	signer, err := attest.NewSigner("acme", key)
	if err != nil {
		t.Fatal(err)
	}
	return attesttest.NewConsumer(signer)
}
