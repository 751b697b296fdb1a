package console_test

import (
	"crypto/ed25519"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry/keyset"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestPagesShowAnEndorsedKeysState(t *testing.T) {
	s := servertest.Start(t)
	_, first, _ := ed25519.GenerateKey(nil)
	_, second, _ := ed25519.GenerateKey(nil)
	// The poller's fetch fails harmlessly, because the test's own server speaks no TLS.
	address := "https" + s.URL[len("http"):]
	s.Admin.Do("PATCH", "/admin/deployers/globex", api.PatchDeployer{KeySetURL: &address}).Want(200)
	admin := signedIn(t, s.Admin)
	admin.get("/console/deployer?name=globex").want(200, address, "No key is pinned yet")

	s.Admin.Do("POST", "/admin/keys", map[string]any{"deployer": "globex", "public_key": keyset.PublicKeyOf(first)}).Want(201)
	endorsement := must.Get(keyset.Endorse(api.Endorsement{Deployer: "globex", ExpiresAt: time.Now().Add(time.Hour)}, second, first))
	must.Get(s.API.Registry.ApplyKeySet(t.Context(), "globex", address, &keyset.Set{Keys: []keyset.Key{{Public: endorsement.Key, Endorsement: endorsement}}}))
	s.Admin.Do("POST", "/revocations", must.Get(keyset.Revoke(first, "lost"))).Want(200)
	endorser := "/console/keys/" + keyset.IDOf(endorsement.Endorser).String()
	lists := []string{"/console/keys/" + keyset.IDOf(endorsement.Key).String(), "/console/keys", "/console/deployer?name=globex"}
	admin.get(endorser).want(200, "the key itself signed")
	for _, page := range lists {
		admin.get(page).want(200, "needs review").lacks("✕ suspended")
	}

	admin.get("/console/keys?status=needs_review").want(200, "1 found", keyset.IDOf(endorsement.Key).String())

	admin.post(endorser+"/revoke", "reason", "stolen", "leaked_at", "2020-01-02T09:00:00Z").want(303)
	for _, page := range lists {
		admin.get(page).want(200, "✕ suspended").lacks("– retired")
	}
}
