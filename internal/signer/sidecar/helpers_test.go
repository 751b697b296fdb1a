package sidecar_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/server/reload"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/testkit/attesttest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

const token = "0123456789abcdef0123456789abcdef"

var (
	acme   = must.Get(attest.GenerateSigner("acme"))
	globex = must.Get(attest.GenerateSigner("globex"))

	certificate, roots = loopbackCertificate()
)

type object = map[string]any

func loopbackCertificate() (tls.Certificate, *x509.CertPool) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	pool := x509.NewCertPool()
	pool.AddCert(server.Certificate())
	return server.TLS.Certificates[0], pool
}

// running is a sidecar on its three real listeners.
type running struct {
	local, public, metrics string
	// token is the one that post sends.
	token string
	// certificateFile and keyFile are those of the partner listener.
	certificateFile, keyFile string
	// stop returns the log, once the sidecar has drained.
	stop func() string
}

func oneToken() (*sidecar.Tokens, error) { return sidecar.OneToken(token) }

func start(t testing.TB, signer *attest.Signer, partners sidecar.Partners) *running {
	return startAt(t, "127.0.0.1:0", signer, partners)
}

func startAt(t testing.TB, publicAddress string, signer *attest.Signer, partners sidecar.Partners) *running {
	return startWith(t, publicAddress, sidecar.Config{Signer: signer, Tokens: oneToken, Partners: partners})
}

func startWith(t testing.TB, publicAddress string, config sidecar.Config) *running {
	var log bytes.Buffer
	config.Log = slog.New(slog.NewTextHandler(&log, nil))
	server := must.Get(sidecar.New(config))
	dir := t.TempDir()
	r := &running{token: token, certificateFile: filepath.Join(dir, "tls.crt"), keyFile: filepath.Join(dir, "tls.key")}
	r.saveCertificate(t, certificate)
	listeners := sidecar.Listeners{
		Local:       must.Get(sidecar.ListenLocal("127.0.0.1:0")),
		Metrics:     must.Get(sidecar.Listen("127.0.0.1:0")),
		Partners:    must.Get(sidecar.Listen(publicAddress)),
		Certificate: must.Get(reload.LoadCertificate(reload.File{Path: r.certificateFile}, reload.File{Path: r.keyFile}, config.Log)),
	}
	r.local = "http://" + listeners.Local.Addr().String()
	r.metrics = "http://" + listeners.Metrics.Addr().String()
	r.public = "https://" + listeners.Partners.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, listeners) }()
	r.stop = sync.OnceValue(func() string {
		client.CloseIdleConnections() // A connection that was never used would delay the stop.
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
		return log.String()
	})
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *running) saveCertificate(t testing.TB, pair tls.Certificate) {
	save(t, r.certificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}))
	save(t, r.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must.Get(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))}))
}

func save(t testing.TB, path string, content []byte) {
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

// as returns the same sidecar, for a caller with another token.
func (r running) as(token string) *running {
	r.token = token
	return &r
}

// metric returns the value of one series, or "" if there is none.
func (r *running) metric(series string) string {
	_, text := exchange(http.MethodGet, r.metrics+"/metrics", "", nil)
	_, rest, _ := strings.Cut(string(text), "\n"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(patient); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func acmeAt(url string, timeout time.Duration) sidecar.Partners {
	return sidecar.Partners{"acme": must.Get(attest.NewPartner(attest.PartnerConfig{Deployer: "acme", URL: url, RootCAs: roots, Timeout: timeout}))}
}

type answer struct {
	status        int
	contentType   string
	Bundle        jsontext.Value `json:"bundle"`
	Receipt       jsontext.Value `json:"receipt"`
	Delegation    jsontext.Value `json:"delegation"`
	ReceiptID     string         `json:"receipt_id"`
	CallID        string         `json:"call_id"`
	ArgumentsSalt attest.Salt    `json:"arguments_salt"`
	OutputSalt    *receipt.Salt  `json:"output_salt"`
	Grant         string         `json:"grant"`
	Detail        string         `json:"detail"`
}

var client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}

type reply struct {
	status int
	header http.Header
}

// exchange makes a request, and panics unless the OpenAPI description allows what happened.
func exchange(method, url, authorization string, body io.Reader) (reply, []byte) {
	var sent []byte
	if body != nil {
		sent = must.Get(io.ReadAll(body))
	}
	request := must.Get(http.NewRequest(method, url, bytes.NewReader(sent)))
	request.Header.Set("Authorization", authorization)
	response, err := client.Do(request)
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	text := must.Get(io.ReadAll(response.Body))
	if err := checkExchange(sent, response, text); err != nil {
		panic(fmt.Errorf("openapi.yaml does not describe %s %s: %w", method, request.URL.Path, err))
	}
	return reply{response.StatusCode, response.Header}, text
}

func send(method, url, authorization string, body io.Reader) (a answer) {
	response, text := exchange(method, url, authorization, body)
	if err := json.Unmarshal(text, &a); err != nil {
		panic(err)
	}
	a.status = response.status
	a.contentType = response.header.Get("Content-Type")
	return a
}

// post sends a string as it is, and anything else as JSON.
func (r *running) post(route string, body any) answer {
	text, ok := body.(string)
	if !ok {
		text = string(must.Get(json.Marshal(body)))
	}
	return send(http.MethodPost, r.local+route, "Bearer "+r.token, strings.NewReader(text))
}

func (a answer) ok(t testing.TB) answer {
	t.Helper()
	if a.status != http.StatusOK {
		t.Fatalf("%d: %s", a.status, a.Detail)
	}
	return a
}

func (a answer) wantProblem(t testing.TB, status int, detail string) {
	t.Helper()
	if a.status != status || !strings.Contains(a.Detail, detail) || a.contentType != "application/problem+json" || a.Bundle != nil || a.Receipt != nil {
		t.Errorf("got %d %q as %s, want %d %q", a.status, a.Detail, a.contentType, status, detail)
	}
}

func (a answer) wantAccepted(t testing.TB, output string) {
	t.Helper()
	if err := attesttest.NewConsumer(acme, globex).AcceptJSON(a.ok(t).Bundle, output); err != nil {
		t.Error(err)
	}
}

// delegate returns a child's request for /sign, with a new parent and grant.
func (r *running) delegate(t testing.TB, uses int) object {
	parent := r.post("/sign", object{"system_id": "planner", "output": "the secret plan"}).ok(t).Bundle
	grant := r.post("/grants", object{"parent": parent, "deployer": "globex", "uses": uses}).ok(t).Grant
	return object{"system_id": "writer", "output": "the secret text", "parent": parent, "grant": grant}
}
