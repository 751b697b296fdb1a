package guard_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

const manual = "../../../docs/guard.md"

func TestTheManualGuardsAService(t *testing.T) {
	w := newWorld(t)
	script := strings.Join(doctest.Read(t, manual).Under("Guard a service").Code(t, "sh"), "\n")
	script = strings.NewReplacer("http://127.0.0.1:9000", w.service.URL, "127.0.0.1:8090", doctest.FreeAddress(t), "payments", "refunds").Replace(script)
	path := "PATH=" + filepath.Dir(binarytest.Path(t, "verifierd")) + ":" + filepath.Dir(binarytest.Path(t, "attest")) + ":" + os.Getenv("PATH")
	doctest.Shell(t, t.TempDir(), script, path, "VERIFIERD_URL="+w.server.URL, "VERIFIERD_TOKEN="+w.server.Admin.Token)
	got := w.take()
	if len(got) != 1 || got[0].line != "POST /refunds?notify=1" || got[0].body != `{"order":4711}` || got[0].header.Get("Content-Type") != "application/json" {
		t.Errorf("the service got %v", got)
	}
}

func TestTheCommandReadsTheManualsRoutesAndNeedsItsOwnToken(t *testing.T) {
	w := newWorld(t)
	config := filepath.Join(t.TempDir(), "guard.yaml")
	must.Do(os.WriteFile(config, []byte(doctest.Read(t, manual).Code(t, "yaml")[0]), 0o600))
	args := []string{"guard", "--upstream", w.service.URL, "--listen", "127.0.0.1:0", "--config", config, "--url", w.server.URL}
	if output, err := binarytest.Command(t, "verifierd", args...).CombinedOutput(); err == nil || !strings.Contains(string(output), "a consumer's token") {
		t.Errorf("without a token, got %v: %s", err, output)
	}
	command := binarytest.Command(t, "verifierd", args...)
	command.Env = append(command.Env, "VERIFIERD_TOKEN="+w.token)
	process := binarytest.Start(t, command, t.TempDir())
	g := running{world: w, address: strings.TrimPrefix(process.URL, "http://")}
	g.wantForwarded("GET /healthz", "")
	g.wantForwarded("POST /notes", w.message("", "a note"))
	g.wantRefused("POST /refunds", w.message("", "a note"), 403, "signs its method")
	must.Do(process.Stop())
}

func TestTheCommandUsesTLSOnBothSides(t *testing.T) {
	w := newWorld(t)
	service := httptest.NewTLSServer(w.service.Config.Handler)
	t.Cleanup(service.Close)
	// The guard serves with the service's own certificate, which is for 127.0.0.1.
	certificate, key := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	private := must.Get(x509.MarshalPKCS8PrivateKey(service.TLS.Certificates[0].PrivateKey))
	must.Do(os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: service.Certificate().Raw}), 0o600))
	must.Do(os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	roots := x509.NewCertPool()
	roots.AddCert(service.Certificate())

	start := func(flags ...string) running {
		args := []string{"guard", "--upstream", service.URL, "--listen", "127.0.0.1:0", "--url", w.server.URL, "--tls-cert", certificate, "--tls-key", key}
		command := binarytest.Command(t, "verifierd", append(args, flags...)...)
		command.Env = append(command.Env, "VERIFIERD_TOKEN="+w.token)
		address := strings.TrimPrefix(binarytest.Start(t, command, t.TempDir()).URL, "https://")
		return running{world: w, dial: func() (net.Conn, error) { return tls.Dial("tcp", address, &tls.Config{RootCAs: roots}) }}
	}
	start("--upstream-ca-file", certificate).wantForwarded("POST /", w.message("", "a note"))
	start().wantRefused("POST /", w.message("", "a note"), 502, "did not answer")
}
