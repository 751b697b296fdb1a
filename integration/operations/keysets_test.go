package operations_test

import (
	"crypto/ed25519"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/audit"
	"github.com/verifierd/verifierd/internal/registry/keyset"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestARestoreKeepsAPartnersRotationAndItsSuspension(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t)
	shop := s.Admin.Enrol("shop", api.RoleConsumer)
	// The sets are handed to the registry directly. The poller's own fetches fail, since this server has no TLS.
	address := "https" + s.URL[len("http"):]
	var keys [4]ed25519.PrivateKey
	for i := range keys {
		_, keys[i], _ = ed25519.GenerateKey(nil)
	}
	endorse := func(at *servertest.Server, key, endorser int) error {
		endorsement := must.Get(keyset.Endorse(api.Endorsement{Deployer: "globex", ExpiresAt: time.Now().Add(time.Hour)}, keys[key], keys[endorser]))
		_, err := at.API.Registry.ApplyKeySet(t.Context(), "globex", address, &keyset.Set{Keys: []keyset.Key{{Public: endorsement.Key, Endorsement: endorsement}}})
		return err
	}
	signer := func(key int) *attest.Signer { return must.Get(attest.NewSigner("globex", keys[key])) }
	s.Admin.Do("POST", "/admin/keys", map[string]any{"deployer": "globex", "public_key": keyset.PublicKeyOf(keys[0])}).Want(201)
	backup := backUp(t, s)
	s.Admin.Do("PATCH", "/admin/deployers/globex", api.PatchDeployer{KeySetURL: &address}).Want(200)
	must.Do(endorse(s, 1, 0))
	leak := time.Now()
	must.Do(endorse(s, 2, 0))
	wantReason(t, shop, signer(2), "")
	s.Admin.Do("POST", "/admin/keys/"+signer(0).KeyID().String()+"/revoke", api.RevokeKey{Reason: "stolen", LeakedAt: &leak}).Want(200)
	wantReason(t, shop, signer(2), api.KeyRevoked)
	wantCleanAudit(t, s.API.Reads, audit.Options{Key: s.API.Translog.Key})

	restored := restoreFrom(t, s, backup, s)
	if endorse(restored, 3, 1) == nil {
		t.Error("a key was pinned before the restore was confirmed")
	}
	confirmAs(recoverAdmin(t, restored))
	shop = shop.At(restored.URL)
	wantReason(t, shop, signer(2), api.KeyRevoked)
	wantReason(t, shop, signer(3), api.KeyUnknown)
	must.Do(endorse(restored, 3, 1))
	wantReason(t, shop, signer(3), "")
	wantCleanAudit(t, restored.API.Reads, audit.Options{Key: restored.API.Translog.Key})
}
