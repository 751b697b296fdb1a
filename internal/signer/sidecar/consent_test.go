package sidecar_test

import (
	"bytes"
	"crypto/ed25519"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

const patient = time.Minute

func TestDelegateAndJoinTheAnswer(t *testing.T) {
	parent := start(t, acme, nil)
	child := start(t, globex, acmeAt(parent.public, patient))
	request := parent.delegate(t, 1)
	reply := child.post("/sign", request)
	reply.wantAccepted(t, "the secret text")
	parent.post("/sign", object{"system_id": "editor", "output": "done", "parent": request["parent"], "joins": []any{reply.Bundle}}).wantAccepted(t, "done")

	grant := request["grant"].(string)
	child.post("/sign", request).wantProblem(t, 403, "used up")
	request["grant"] = parent.delegate(t, 1)["grant"]
	child.post("/sign", request).wantProblem(t, 403, "not a child of the grant's receipt")
	request["grant"] = parent.post("/grants", object{"parent": request["parent"], "deployer": "initech"}).ok(t).Grant
	child.post("/sign", request).wantProblem(t, 403, "not for the deployer")
	delete(request, "grant")
	child.post("/sign", request).wantProblem(t, 403, "ask that deployer for a grant")
	child.post("/grants", object{"parent": request["parent"], "deployer": "globex"}).wantProblem(t, 400, `not of "globex"`)
	child.post("/sign", object{"output_sha256": "secret", grant: token}).wantProblem(t, 400, "")
	send("POST", parent.public+"/"+grant, "", nil).wantProblem(t, 404, "")

	logs := child.stop() + parent.stop()
	for _, secret := range []string{grant, token, "secret"} {
		if strings.Contains(logs, secret) || !strings.Contains(logs, "co-signed") {
			t.Errorf("looking for %q, the logs are:\n%s", secret, logs)
		}
	}
}

func TestParentDiesAndRestarts(t *testing.T) {
	parent := start(t, acme, nil)
	child := start(t, globex, acmeAt(parent.public, patient))
	request := parent.delegate(t, 2)
	child.post("/sign", request).ok(t)

	parent.stop()
	child.post("/sign", request).wantProblem(t, 502, "connection refused")

	parent = startAt(t, strings.TrimPrefix(parent.public, "https://"), acme, nil)
	child.post("/sign", request).wantProblem(t, 403, "forgotten in a restart")
	child.post("/sign", parent.delegate(t, 1)).wantAccepted(t, "the secret text")
}

func TestUntrustedCertificate(t *testing.T) {
	parent := start(t, acme, nil)
	partner := must.Get(attest.NewPartner(attest.PartnerConfig{Deployer: "acme", URL: parent.public, Timeout: patient}))
	start(t, globex, sidecar.Partners{"acme": partner}).post("/sign", parent.delegate(t, 1)).wantProblem(t, 502, "certificate")
}

func TestPartnerAddressMustBeHTTPS(t *testing.T) {
	for _, url := range []string{"", "127.0.0.1:1", "http://127.0.0.1:1", "https://", "https://user:word@127.0.0.1:1", "https://127.0.0.1:1/?a=b"} {
		if _, err := attest.NewPartner(attest.PartnerConfig{Deployer: "acme", URL: url}); err == nil {
			t.Errorf("%q was taken", url)
		}
	}
}

func fakeParent(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestFaultyParentYieldsNoReceipt(t *testing.T) {
	request := start(t, acme, nil).delegate(t, 1)
	var redirected atomic.Bool
	elsewhere := fakeParent(t, func(http.ResponseWriter, *http.Request) { redirected.Store(true) })
	public, private, _ := ed25519.GenerateKey(nil)
	for detail, handler := range map[string]http.HandlerFunc{
		"answered 307": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere, http.StatusTemporaryRedirect)
		},
		"answered 500":  func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>", 500) },
		"not a consent": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(bytes.Repeat([]byte(" "), 1<<20)) },
		`"\x1b[2J"`: func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"detail":"\u001b[2J"}`, 400)
		},
		"not for this edge": func(w http.ResponseWriter, _ *http.Request) {
			_ = json.MarshalWrite(w, attest.Consent{PublicKey: attest.PublicKey(acme.PublicKey())})
		},
		"did not sign the parent": func(w http.ResponseWriter, r *http.Request) {
			var asked attest.CoSignRequest
			_ = json.UnmarshalRead(r.Body, &asked)
			parent, _ := asked.Draft.ChainProof.PrevHash.Hash()
			signature := ed25519.Sign(private, asked.Draft.AppendManifest(nil, parent))
			_ = json.MarshalWrite(w, attest.Consent{PublicKey: attest.PublicKey(public), Signature: receipt.Signature(signature)})
		},
	} {
		start(t, globex, acmeAt(fakeParent(t, handler), patient)).post("/sign", request).wantProblem(t, 502, detail)
	}
	if redirected.Load() {
		t.Error("the redirect was followed")
	}

	silent := fakeParent(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	start(t, globex, acmeAt(silent, 50*time.Millisecond)).post("/sign", request).wantProblem(t, 504, `no co-signature from "acme"`)
}

// relay passes a request for consent on to the real parent.
func relay(parent *running, r *http.Request) []byte {
	response, err := client.Post(parent.public+"/cosign", "application/json", r.Body)
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	return must.Get(io.ReadAll(response.Body))
}

func TestAnswerLostOnAnOpenConnectionIsAskedForAgain(t *testing.T) {
	parent := start(t, acme, nil)
	var calls atomic.Int32
	child := start(t, globex, acmeAt(fakeParent(t, func(w http.ResponseWriter, r *http.Request) {
		consent := relay(parent, r)
		if calls.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(consent)
	}), patient))
	child.post("/sign", parent.delegate(t, 1)).ok(t)
	child.post("/sign", parent.delegate(t, 1)).wantAccepted(t, "the secret text")
	if calls.Load() != 3 {
		t.Errorf("the parent was called %d times", calls.Load())
	}
}

func TestStoppingFinishesRequestsInFlight(t *testing.T) {
	parent := start(t, acme, nil)
	var child atomic.Pointer[running]
	child.Store(start(t, globex, acmeAt(fakeParent(t, func(w http.ResponseWriter, r *http.Request) {
		go child.Load().stop()
		for {
			conn, err := net.Dial("tcp", strings.TrimPrefix(child.Load().local, "http://"))
			if err != nil {
				break
			}
			_ = conn.Close()
			time.Sleep(5 * time.Millisecond)
		}
		_, _ = w.Write(relay(parent, r))
	}), patient)))
	child.Load().post("/sign", parent.delegate(t, 1)).wantAccepted(t, "the secret text")
}

func BenchmarkSidecar(b *testing.B) {
	parent := start(b, acme, nil)
	b.Run("sign", func(b *testing.B) {
		request := parent.delegate(b, 1)
		delete(request, "grant")
		for b.Loop() {
			parent.post("/sign", request).ok(b)
		}
	})
	b.Run("grant_and_remote_cosign", func(b *testing.B) {
		parent := start(b, acme, nil)
		child, request := start(b, globex, acmeAt(parent.public, patient)), parent.delegate(b, 1)
		for b.Loop() {
			request["grant"] = parent.post("/grants", object{"parent": request["parent"], "deployer": "globex", "lifetime_seconds": 10}).ok(b).Grant
			child.post("/sign", request).ok(b)
		}
	})
}
