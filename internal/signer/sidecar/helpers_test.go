package sidecar_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/attest"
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

// running is a sidecar on its two real listeners.
type running struct {
	local, public string
	// stop returns the log, once the sidecar has drained.
	stop func() string
}

func start(t testing.TB, signer *attest.Signer, partners sidecar.Partners) *running {
	return startAt(t, "127.0.0.1:0", signer, partners)
}

func startAt(t testing.TB, publicAddress string, signer *attest.Signer, partners sidecar.Partners) *running {
	var log bytes.Buffer
	server := must.Get(sidecar.New(sidecar.Config{Signer: signer, Token: token, Partners: partners, Log: slog.New(slog.NewTextHandler(&log, nil))}))
	local, public := must.Get(sidecar.ListenLocal("127.0.0.1:0")), must.Get(sidecar.ListenPartners(publicAddress, certificate))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, local, public) }()
	r := &running{local: "http://" + local.Addr().String(), public: "https://" + public.Addr().String()}
	r.stop = sync.OnceValue(func() string {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
		return log.String()
	})
	t.Cleanup(func() { r.stop() })
	return r
}

func acmeAt(url string, timeout time.Duration) sidecar.Partners {
	return sidecar.Partners{"acme": must.Get(attest.NewPartner(attest.PartnerConfig{Deployer: "acme", URL: url, RootCAs: roots, Timeout: timeout}))}
}

type answer struct {
	status        int
	contentType   string
	Bundle        jsontext.Value `json:"bundle"`
	ReceiptID     string         `json:"receipt_id"`
	CallID        string         `json:"call_id"`
	ArgumentsSalt attest.Salt    `json:"arguments_salt"`
	OutputSalt    *receipt.Salt  `json:"output_salt"`
	Grant         string         `json:"grant"`
	Detail        string         `json:"detail"`
}

var client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}

func send(method, url, authorization string, body io.Reader) (a answer) {
	request := must.Get(http.NewRequest(method, url, body))
	request.Header.Set("Authorization", authorization)
	response, err := client.Do(request)
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	if err := json.UnmarshalRead(response.Body, &a); err != nil {
		panic(err)
	}
	a.status, a.contentType = response.StatusCode, response.Header.Get("Content-Type")
	return a
}

// post sends a string as it is, and anything else as JSON.
func (r *running) post(route string, body any) answer {
	text, ok := body.(string)
	if !ok {
		text = string(must.Get(json.Marshal(body)))
	}
	return send(http.MethodPost, r.local+route, "Bearer "+token, strings.NewReader(text))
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
	if a.status != status || !strings.Contains(a.Detail, detail) || a.contentType != "application/problem+json" || a.Bundle != nil {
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
