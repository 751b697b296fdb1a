package keysync_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/ops/keysync"
	"github.com/verifierd/verifierd/internal/registry/keyset"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

type key struct {
	ed25519.PrivateKey
	id receipt.KeyID
}

func newKey() key {
	public, private, _ := ed25519.GenerateKey(nil)
	return key{private, receipt.KeyIDOf(public)}
}

func (k key) bare() keyset.Key { return keyset.Key{Public: keyset.PublicKeyOf(k)} }

func (k key) endorsedBy(endorser key, edits ...func(*api.Endorsement)) keyset.Key {
	endorsement := api.Endorsement{Deployer: "globex", ExpiresAt: time.Now().Add(time.Hour)}
	for _, edit := range edits {
		edit(&endorsement)
	}
	return keyset.Key{Public: keyset.PublicKeyOf(k), Endorsement: must.Get(keyset.Endorse(endorsement, k, endorser))}
}

func (k key) revocation() api.RevocationStatement { return *must.Get(keyset.Revoke(k, "leaked")) }

func overlap(seconds uint32) func(*api.Endorsement) {
	return func(e *api.Endorsement) { e.OverlapSeconds = &seconds }
}

// A world is a verifier that follows globex's key set, and has approved its first key.
type world struct {
	*servertest.Server
	t       *testing.T
	admin   *client.Client
	first   key
	host    *httptest.Server
	handler atomic.Pointer[http.HandlerFunc]
}

func newWorld(t *testing.T, options keysync.Options, approve api.ApproveKey) *world {
	t.Parallel()
	w := &world{t: t, first: newKey()}
	w.publish(w.first.bare())
	w.host = httptest.NewUnstartedServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) { (*w.handler.Load())(rw, r) }))
	w.host.Config.ErrorLog = log.New(io.Discard, "", 0)
	w.host.StartTLS()
	t.Cleanup(w.host.Close)
	options.RootCAs = x509.NewCertPool()
	options.RootCAs.AddCert(w.host.Certificate())
	w.Server = servertest.Start(t, func(config *server.Config) { config.KeySets = options })
	w.admin = must.Get(client.New(w.URL, w.Admin.Token))
	w.Admin.Do("PATCH", "/admin/deployers/globex", api.PatchDeployer{KeySetURL: new(w.host.URL + "/jwks.json")}).Want(200)
	if status := w.sync(); len(status.Awaiting) != 1 || status.Awaiting[0].KeyID != w.first.id {
		t.Fatalf("the first key does not await approval: %+v", status)
	}
	w.want(w.first, unknown)
	approve.Deployer = "globex"
	w.Admin.Do("POST", "/admin/keys/"+w.first.id.String()+"/approve", approve).Want(200)
	return w
}

// start returns a world in which the background poller takes no second turn.
func start(t *testing.T) *world {
	return newWorld(t, keysync.Options{Interval: time.Hour}, api.ApproveKey{})
}

func (w *world) serve(handler http.HandlerFunc) { w.handler.Store(&handler) }

func (w *world) publishSet(set keyset.Set) {
	text := must.Get(set.Marshal())
	w.serve(func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write(text) })
}

func (w *world) publish(keys ...keyset.Key) { w.publishSet(keyset.Set{Keys: keys}) }

func (w *world) sync() api.KeySetStatus {
	w.t.Helper()
	return servertest.Decode[api.KeySetStatus](w.Admin.Do("POST", "/admin/key-sets/globex/sync", nil), 200)
}

func (w *world) key(k key) api.Key {
	w.t.Helper()
	return servertest.Decode[api.Key](w.Admin.Do("GET", "/admin/keys/"+k.id.String(), nil), 200)
}

const unknown api.KeyStatus = "unknown"

func (w *world) want(k key, status api.KeyStatus) {
	w.t.Helper()
	if status == unknown {
		w.Admin.Do("GET", "/admin/keys/"+k.id.String(), nil).Want(404)
	} else if got := w.key(k).Status; got != status {
		w.t.Fatalf("the key is %s, want %s", got, status)
	}
}

func (w *world) revoke(k key, leakedAt *time.Time) {
	w.t.Helper()
	w.Admin.Do("POST", "/admin/keys/"+k.id.String()+"/revoke", api.RevokeKey{Reason: "stolen", LeakedAt: leakedAt}).Want(200)
}

func (w *world) anonymous() *servertest.Caller { return &servertest.Caller{T: w.t, URL: w.URL} }

func (w *world) version() int64 { return must.Get(w.API.Registry.Fresh(w.t.Context())).Version }

func (w *world) verdict(at *servertest.Server, k key) api.Verdict {
	w.t.Helper()
	signer := must.Get(attest.NewSigner("globex", k.PrivateKey))
	return at.Admin.Verify(must.Get(signer.Sign(w.t.Context(), attest.Statement{System: "writer", Output: []byte("text")})), "text")
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}
