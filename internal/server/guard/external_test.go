//go:build external

package guard_test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestExternalTheManualsNginxPassesSignedRequests(t *testing.T) {
	w := newWorld(t)
	g := w.start("{}")
	dir, address := t.TempDir(), doctest.FreeAddress(t)
	doctest.Shell(t, dir, `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=payments \
		-addext subjectAltName=IP:127.0.0.1 -keyout payments.key -out payments.crt`)
	server := doctest.Read(t, manual).Code(t, "nginx")[0]
	server = strings.NewReplacer("443", address, "/etc/nginx", dir, "127.0.0.1:8090", g.address).Replace(server)
	config := `daemon off; master_process off; user root; pid nginx.pid; events {}
		http {
			access_log off; client_body_temp_path body; proxy_temp_path proxy;
			fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
		` + server + "}"
	must.Do(os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	nginx := exec.CommandContext(t.Context(), "nginx", "-p", dir, "-c", filepath.Join(dir, "nginx.conf"), "-e", "stderr")
	nginx.Stderr = t.Output()
	must.Do(nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() })

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must.Get(os.ReadFile(filepath.Join(dir, "payments.crt"))))
	g.dial = func() (net.Conn, error) { return tls.Dial("tcp", address, &tls.Config{RootCAs: roots}) }
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		conn, err := g.dial()
		if err == nil {
			conn.Close()
			break
		}
		if time.Now().After(deadline) {
			t.Fatal("nginx did not start:", err)
		}
	}

	// If nginx normalised the target, it would decode the escapes.
	for line, body := range map[string]string{"POST /%72efunds/caf%c3%a9?a=%7e": strings.Repeat("x", 2<<20), "GET /orders?id=7": "", "DELETE /orders/7": "{}"} {
		message := w.message(line, body)
		g.wantRefused("PUT /other", message, 403, "signs another")
		got, _ := g.wantForwarded(line, message, "Verifierd-Deployer: bank")
		if got.line != line || got.body != body || got.header.Get("Verifierd-Deployer") != "acme" {
			t.Errorf("%s reached the service as %s, with %d bytes and %v", line, got.line, len(got.body), got.header)
		}
		g.wantRefused(line, message, 422, "nonce_replayed")
	}
	g.wantRefused("POST /", strings.Replace(w.message("", "pay"), `"pay"`, `"pay more"`, 1), 422, "output_mismatch")
	g.wantRefused("POST /a/../b", w.message("POST /a/../b", "pay"), 400, "dots")
}
