//go:build chaos

package chaos

import (
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestReplicasBehindPgBouncerMigrateAndShareARevocation(t *testing.T) {
	url := faulttest.URL(faulttest.StartBouncer(t, faulttest.StartPostgres(t).Address).Address)
	first := binarytest.Serve(t, t.TempDir(), "--database-url", url)
	second := binarytest.Serve(t, t.TempDir(), "--database-url", url, "--log-key-file", first.DataDir.Path("log-key"))
	issuer := New(1, time.Now())
	key, billing := issuer.NewKey("acme"), first.Admin.Enrol("billing", api.RoleConsumer)
	want := func(at *binarytest.Server, leaf *Receipt, reason api.Reason) {
		t.Helper()
		if got := servertest.Decode[api.Verdict](billing.At(at.URL).Do("POST", "/verify", leaf.Request()), 200, 422); got.Reason != reason {
			t.Errorf("got %q, want %q", got.Reason, reason)
		}
	}
	first.Admin.Do("POST", "/admin/keys", Object{"deployer": key.Deployer, "public_key": key.PublicKey}).Want(201)
	leaf := issuer.Sign(key, nil, receipt.LinkedList)
	want(second, leaf, accepted)
	want(first, leaf, api.NonceReplayed)
	first.Admin.Do("POST", "/admin/keys/"+key.KeyID.String()+"/revoke", Object{"reason": "leaked"}).Want(200)
	want(second, issuer.Sign(key, nil, receipt.LinkedList), api.KeyRevoked)
}
