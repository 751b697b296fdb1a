package companies_test

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/uuid"
	psnet "github.com/shirou/gopsutil/v4/net"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/testkit/webhooktest"
)

func TestAPartnerRotatesAndRevokesItsKeyAndTheRecallOutlivesAReplica(t *testing.T) {
	// The partner hosts its key set, and two replicas trust the host's certificate.
	site := t.TempDir()
	keySet, certificate := filepath.Join(site, "jwks.json"), filepath.Join(site, "host.crt")
	host := httptest.NewTLSServer(http.FileServer(http.Dir(site)))
	defer host.Close()
	must.Do(os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: host.Certificate().Raw}), 0o600))
	databaseURL := pgtest.URL(t)
	startReplica := func(flags ...string) *binarytest.Server {
		dataDir := t.TempDir()
		cmd := binarytest.Command(t, "verifierd", append(flags, "--listen", "127.0.0.1:0", "--data-dir", dataDir, "--database-url", databaseURL, "--key-set-interval", "1s")...)
		cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+certificate)
		return binarytest.Start(t, cmd, dataDir)
	}
	doomed := startReplica("serve")
	survivor := startReplica("serve", "--log-key-file", doomed.DataDir.Path(datadir.LogKey))
	replicas := []*binarytest.Server{doomed, survivor}

	admin := doomed.Admin.At(survivor.URL)
	billing, support := admin.Enrol("billing", api.RoleConsumer), admin.Enrol("support", api.RoleConsumer)
	toBilling := webhooktest.Subscribe(admin, "billing", api.VerdictsRecalledEvent)
	toSupport := webhooktest.Subscribe(admin, "support", api.VerdictsRecalledEvent)
	oldKey, newKey := newCompany(t, "globex").key, newCompany(t, "globex").key
	oldSigner, newSigner := must.Get(attest.LoadSigner("globex", oldKey)), must.Get(attest.LoadSigner("globex", newKey))
	run(t, binarytest.Command(t, "attest", "keys", "publish", "--key", oldKey, "--out", keySet))
	admin.Do("PATCH", "/admin/deployers/globex", object{"key_set_url": host.URL + "/jwks.json"}).Want(http.StatusOK, http.StatusCreated)
	admin.Do("POST", "/admin/keys/"+oldSigner.KeyID().String()+"/approve", object{"deployer": "globex"}).Want(http.StatusOK, http.StatusCreated)

	// From here on, the admin only reads.
	accept := func(consumer *servertest.Caller, signer *attest.Signer) (ids []uuid.UUID) {
		t.Helper()
		for _, replica := range replicas {
			chain := must.Get(signer.Sign(t.Context(), attest.Statement{System: "agent", Output: []byte("ok")}))
			verdict := consumer.At(replica.URL).Verify(chain, "ok")
			if !verdict.Accepted {
				t.Fatalf("a chain was rejected: %s", verdict.Detail)
			}
			ids = append(ids, verdict.ID)
		}
		return ids
	}
	run(t, binarytest.Command(t, "attest", "keys", "publish", "--key", newKey, "--endorsed-by", oldKey, "--deployer", "globex", "--overlap", "1h", "--out", keySet))
	webhooktest.Eventually(t, "the new key to be pinned", func() bool {
		accept(billing, oldSigner)
		return admin.Do("GET", "/admin/keys/"+newSigner.KeyID().String(), nil).Status == http.StatusOK
	})
	var want []uuid.UUID
	for range 10 {
		want = append(want, accept(billing, newSigner)...)
		accept(billing, oldSigner)
		accept(support, oldSigner)
	}

	// Either replica could take the delivery, so the test finds out which one did, and kills that one.
	senders := make(chan *binarytest.Server, 1)
	toBilling.Answer(func(w http.ResponseWriter, r *http.Request) {
		toBilling.Answer(nil)
		senders <- senderOf(t, r, replicas)
		webhooktest.Hang(w, r)
	})
	revoke := binarytest.Command(t, "attest", "revoke", "--key", newKey, "--reason", "the laptop was stolen")
	revoke.Env = append(revoke.Env, "VERIFIERD_URL="+doomed.URL)
	run(t, revoke)
	toBilling.Await(1)
	if sender := <-senders; sender == survivor {
		doomed, survivor = survivor, doomed
	} else if sender != doomed {
		t.Fatal("neither replica sent the delivery")
	}
	must.Do(doomed.Process.Kill())
	admin = admin.At(survivor.URL)

	webhooktest.Eventually(t, "the other replica to deliver", func() bool {
		return len(servertest.Decode[api.Page[api.Delivery]](admin.Do("GET", toBilling.Path()+"/deliveries?state=delivered", nil), http.StatusOK).Items) > 0
	})
	attempts := toBilling.Attempts()
	if len(attempts) != 2 || attempts[0].ID != attempts[1].ID {
		t.Errorf("got %d attempts, want two of one delivery", len(attempts))
	}
	recalls := webhooktest.Data[api.Recall](toBilling, api.VerdictsRecalledEvent)
	slices.SortFunc(want, func(a, b uuid.UUID) int { return slices.Compare(b[:], a[:]) })
	if got := recalls[0]; len(recalls) != 1 || !slices.Equal(got.VerdictIDs, want) ||
		got.KeyID != newSigner.KeyID() || got.Reason != "the laptop was stolen" || !got.SelfRevoked {
		t.Errorf("got %+v, want the verdicts %v", recalls, want)
	}
	polled := servertest.Decode[api.Page[api.Recall]](support.At(survivor.URL).Do("GET", "/recalls", nil), http.StatusOK)
	if len(toSupport.Attempts())+len(polled.Items) > 0 {
		t.Error("a consumer that never relied on the key was told of a recall")
	}
}

// senderOf returns the replica that holds the other end of a request's connection, or nil.
func senderOf(t *testing.T, r *http.Request, replicas []*binarytest.Server) *binarytest.Server {
	port := uint32(netip.MustParseAddrPort(r.RemoteAddr).Port())
	for _, replica := range replicas {
		connections, err := psnet.ConnectionsPid("tcp4", int32(replica.Process.Pid))
		if err != nil {
			t.Error(err)
		}
		if slices.ContainsFunc(connections, func(c psnet.ConnectionStat) bool { return c.Laddr.Port == port }) {
			return replica
		}
	}
	return nil
}
