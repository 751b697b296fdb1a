package keysync_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/ops/keysync"
	"github.com/verifierd/verifierd/internal/registry/keyset"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestARotationNeedsNoAdminAndInheritsTheAdminsLimits(t *testing.T) {
	end := time.Now().Add(48 * time.Hour).Truncate(time.Second)
	w := newWorld(t, keysync.Options{Interval: 50 * time.Millisecond}, api.ApproveKey{SystemID: new("writer"), NotAfter: &end})
	second, third := newKey(), newKey()
	// The verifier has missed one rotation, and the keys are out of order.
	w.publish(third.endorsedBy(second, overlap(3600)), second.endorsedBy(w.first, overlap(3600)), w.first.bare())
	eventually(t, "the poller", func() bool { return w.API.Registry.Cached().Key(third.id) != nil })

	got := w.key(third)
	if got.Status != api.StatusActive || *got.SystemID != "writer" || !got.NotAfter.Equal(end) || *got.EndorsedBy != second.id {
		t.Errorf("the newest key is %+v", got)
	}
	if old := w.key(w.first); old.Status != api.StatusRetired || *old.ReplacedBy != second.id || !old.NotAfter.Equal(got.PinnedAt.Add(time.Hour)) {
		t.Errorf("the first key is %+v", old)
	}
	for _, k := range []key{w.first, second, third} {
		if verdict := w.verdict(w.Server, k); !verdict.Accepted {
			t.Errorf("during the overlap: %+v", verdict)
		}
	}
	events := servertest.Decode[api.Page[api.Event]](w.Admin.Do("GET", "/admin/events", nil), 200).Items
	if event := events[0]; event.Actor != "key set" || keyset.CheckEndorsement(event.Endorsement) != nil {
		t.Errorf("the event does not prove its cause: %+v", event)
	}
}

func TestAnyOtherKeyAwaitsApproval(t *testing.T) {
	w := start(t)
	foreign, revoked, retired, replaced, heir := newKey(), newKey(), newKey(), newKey(), newKey()
	w.Admin.Do("POST", "/admin/keys", map[string]any{"deployer": "initech", "public_key": foreign.bare().Public}).Want(201)
	w.publish(revoked.endorsedBy(w.first), retired.endorsedBy(w.first), replaced.endorsedBy(w.first), heir.endorsedBy(replaced, overlap(3600)))
	w.sync()
	w.revoke(revoked, nil)
	w.Admin.Do("POST", "/admin/keys/"+retired.id.String()+"/retire", nil).Want(200)
	altered := func(edit func(*api.Endorsement)) keyset.Key {
		published := newKey().endorsedBy(w.first)
		edit(published.Endorsement)
		return published
	}
	one, other := newKey(), newKey()
	keys := []keyset.Key{
		newKey().bare(), newKey().endorsedBy(newKey()), newKey().endorsedBy(foreign), foreign.endorsedBy(w.first),
		newKey().endorsedBy(revoked), newKey().endorsedBy(retired), newKey().endorsedBy(replaced),
		one.endorsedBy(other), other.endorsedBy(one),
		newKey().endorsedBy(w.first, func(e *api.Endorsement) { e.Deployer = "initech" }),
		newKey().endorsedBy(w.first, func(e *api.Endorsement) { e.ExpiresAt = time.Now().Add(-time.Minute) }),
		altered(func(e *api.Endorsement) { e.KeySignature = e.EndorserSignature }),
		altered(func(e *api.Endorsement) { e.EndorserSignature = e.KeySignature }),
		altered(func(e *api.Endorsement) { e.ExpiresAt = e.ExpiresAt.Add(time.Hour) }),
		altered(overlap(0)),
		{Public: newKey().bare().Public, Endorsement: newKey().endorsedBy(w.first).Endorsement},
	}
	before := w.version()
	w.publish(keys...)
	if status := w.sync(); len(status.Awaiting) != len(keys) || w.version() != before {
		t.Fatalf("%d events were added, and the status is %+v", w.version()-before, status)
	}

	w.Admin.Do("POST", "/admin/keys/"+newKey().id.String()+"/approve", api.ApproveKey{Deployer: "initech"}).Want(404)
	w.Admin.Do("POST", "/admin/keys/"+foreign.id.String()+"/approve", api.ApproveKey{Deployer: "globex"}).Want(409)
	w.Admin.Do("POST", "/admin/keys/"+revoked.id.String()+"/approve", api.ApproveKey{Deployer: "globex"}).Want(409)
	w.Admin.Enrol("desk", api.RoleResponder).Do("POST", "/admin/keys/"+one.id.String()+"/approve", api.ApproveKey{Deployer: "globex"}).Want(403)
	w.Admin.Enrol("keeper", api.RoleRegistrar).Do("POST", "/admin/keys/"+one.id.String()+"/approve", api.ApproveKey{Deployer: "globex"}).Want(200)
	listed := servertest.Decode[api.Page[api.KeySetStatus]](w.Admin.Do("GET", "/admin/key-sets", nil), 200).Items
	if len(listed) != 1 || len(listed[0].Awaiting) != len(keys)-1 {
		t.Errorf("after one approval: %+v", listed)
	}
}

func TestASuspendedOrUnfollowedDeployerAddsNoKeys(t *testing.T) {
	w := start(t)
	next := newKey()
	w.Admin.Do("PATCH", "/admin/deployers/globex", api.PatchDeployer{Suspended: new(true)}).Want(200)
	w.publish(next.endorsedBy(w.first))
	w.sync()
	w.want(next, unknown)
	w.Admin.Do("PATCH", "/admin/deployers/globex", api.PatchDeployer{Suspended: new(false), KeySetURL: new("")}).Want(200)
	w.Admin.Do("POST", "/admin/key-sets/globex/sync", nil).Want(404)
	if _, err := w.API.Registry.ApplyKeySet(t.Context(), "globex", w.host.URL, &keyset.Set{Keys: []keyset.Key{next.endorsedBy(w.first)}}); err == nil {
		t.Error("a fetch that ended after the URL was removed still counted")
	}
	w.want(next, unknown)
	for _, address := range []string{"http://127.0.0.1/jwks.json", "https://user:secret@127.0.0.1/", "https://", "jwks.json"} {
		w.Admin.Do("PATCH", "/admin/deployers/globex", api.PatchDeployer{KeySetURL: &address}).Want(400)
	}
}

func TestEndorsementsAreLimitedEachDay(t *testing.T) {
	w := start(t)
	var keys []keyset.Key
	for range 25 {
		keys = append(keys, newKey().endorsedBy(w.first))
	}
	w.publish(keys...)
	w.sync()
	if status := w.sync(); len(status.Awaiting) != 5 {
		t.Errorf("%d keys await approval", len(status.Awaiting))
	}
}

func TestTheWebHostAloneChangesNothing(t *testing.T) {
	w := start(t)
	second := newKey()
	rotated := []keyset.Key{w.first.bare(), second.endorsedBy(w.first, overlap(3600))}
	w.publish(rotated...)
	w.sync()
	before := w.version()

	w.publish(w.first.bare())
	if status := w.sync(); !slices.Equal(status.Missing, []receipt.KeyID{second.id}) {
		t.Errorf("an old set: %+v", status)
	}
	w.publish(rotated...)
	w.sync()
	forged := second.revocation()
	forged.Reason = "another reason"
	w.publishSet(keyset.Set{Keys: rotated, Revocations: []api.RevocationStatement{forged}})
	if status := w.sync(); !strings.Contains(status.Error, "revocations[0]") {
		t.Errorf("a forged revocation: %+v", status)
	}

	tempting := must.Get((&keyset.Set{Keys: []keyset.Key{newKey().endorsedBy(second)}}).Marshal())
	padded := append(bytes.Repeat([]byte(" "), keyset.MaxBytes), tempting...)
	for want, handler := range map[string]http.HandlerFunc{
		"status 404": func(rw http.ResponseWriter, _ *http.Request) { http.Error(rw, string(tempting), 404) },
		"redirects are not followed": func(rw http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/moved" {
				_, _ = rw.Write(tempting)
				return
			}
			http.Redirect(rw, r, "/moved", http.StatusFound)
		},
		"larger than": func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write(padded) },
		"256 KiB": func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(rw)
			_, _ = packed.Write(padded)
			_ = packed.Close()
		},
		"not a JSON object": func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write([]byte("<html>")) },
	} {
		w.serve(handler)
		if status := w.sync(); !strings.Contains(status.Error, want) {
			t.Errorf("got %+v, want %q", status, want)
		}
	}
	if w.version() != before {
		t.Errorf("%d events were added", w.version()-before)
	}
}

func TestAHostThatStallsOrIsNotTrustedFails(t *testing.T) {
	w := start(t)
	pool, keys := w.API.Reads, w.API.Registry
	untrusting := keysync.New(pool, keys, w.API.Webhooks.Raise, w.Config.Log, keysync.Options{})
	if status := must.Get(untrusting.Sync(t.Context(), "globex")); !strings.Contains(status.Error, "certificate") {
		t.Errorf("got %+v", status)
	}
	w.serve(func(rw http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(rw).Flush()
		<-r.Context().Done()
		panic(http.ErrAbortHandler) // Returning would complete the response, which the client might still read.
	})
	hasty := keysync.New(pool, keys, w.API.Webhooks.Raise, w.Config.Log, keysync.Options{Timeout: 200 * time.Millisecond, RootCAs: w.Config.KeySets.RootCAs})
	if status := must.Get(hasty.Sync(t.Context(), "globex")); !strings.Contains(status.Error, "Timeout") {
		t.Errorf("got %+v", status)
	}
}

func TestEachProblemRaisesOneAlert(t *testing.T) {
	w := start(t)
	raised := map[string]api.KeyAlert{}
	poller := keysync.New(w.API.Reads, w.API.Registry, func(_ context.Context, kind api.WebhookEvent, occurrence string, data any) error {
		raised[string(kind)+occurrence] = data.(api.KeyAlert)
		return nil
	}, w.Config.Log, w.Config.KeySets)
	want := func(kind api.WebhookEvent, keys, alerts int) {
		t.Helper()
		must.Get(poller.Sync(t.Context(), "globex"))
		found := 0
		for name, alert := range raised {
			if strings.HasPrefix(name, string(kind)) && alert.Deployer == "globex" && len(alert.KeyIDs) == keys {
				found++
			}
		}
		if found != alerts {
			t.Fatalf("got %+v, want %d of %s about %d keys", raised, alerts, kind, keys)
		}
	}
	want(api.KeySetFailedEvent, 0, 0)
	one, other := newKey().bare(), newKey().bare()
	w.publish(one, other)
	want(api.KeySetFailedEvent, 1, 1)
	w.publish(other, one)
	want(api.KeyAwaitsApprovalEvent, 2, 1)
	w.serve(http.NotFound)
	want(api.KeySetFailedEvent, 0, 1)
	if totals := must.Get(poller.Totals(t.Context())); totals != (keysync.Totals{Failing: 1}) || poller.Failures.Load() != 1 {
		t.Errorf("the totals are %+v", totals)
	}
}

func TestEachTurnGoesToOneReplica(t *testing.T) {
	w := start(t)
	other := w.Another()
	var fetches atomic.Int64
	w.serve(func(rw http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		http.NotFound(rw, nil)
	})
	// Each new deployer is polled only once both replicas have had a chance to repeat the last.
	for i, name := range []string{"a", "b", "c"} {
		w.Admin.Do("PATCH", "/admin/deployers/"+name, api.PatchDeployer{KeySetURL: &w.host.URL}).Want(200)
		other.Admin.Do("GET", "/admin/deployers/"+name, nil).Want(200)
		eventually(t, "a poll", func() bool { return must.Get(client.Collect(w.admin.KeySets(t.Context())))[0].CheckedAt != nil })
		if got := fetches.Load(); got != int64(i+1) {
			t.Fatalf("%d fetches for %d deployers", got, i+1)
		}
	}
}

func TestApplyingAnOldFileKeepsARotation(t *testing.T) {
	w := start(t)
	second := newKey()
	w.publish(second.endorsedBy(w.first, overlap(60)))
	w.sync()
	apply := func(k key) {
		w.Admin.Do("POST", "/admin/keys/apply", map[string]any{
			"keys": []any{map[string]any{"deployer": "globex", "public_key": k.bare().Public}}, "deployers": []any{map[string]any{"name": "globex"}},
		}).Want(200)
	}
	apply(w.first)
	w.want(second, api.StatusActive)
	w.sync() // The URL is still set.
	apply(newKey())
	w.want(second, api.StatusRetired)
}

func TestAnEndInAFileReachesTheSuccessorsThatItDoesNotList(t *testing.T) {
	w := start(t)
	unlisted, itsHeir, listed, listedHeir := newKey(), newKey(), newKey(), newKey()
	w.publish(unlisted.endorsedBy(w.first), itsHeir.endorsedBy(unlisted), listed.endorsedBy(w.first), listedHeir.endorsedBy(listed))
	w.sync()
	w.Admin.Do("POST", "/admin/keys/apply", map[string]any{"keys": []any{
		map[string]any{"deployer": "globex", "public_key": w.first.bare().Public, "not_after": time.Now().Add(-time.Hour).Truncate(time.Second)},
		map[string]any{"deployer": "globex", "public_key": listed.bare().Public},
	}}).Want(200)
	for _, k := range []key{w.first, unlisted, itsHeir} {
		if verdict := w.verdict(w.Server, k); verdict.Reason != api.KeyNotValid {
			t.Errorf("after the file's end: %+v", verdict)
		}
	}
	w.want(listed, api.StatusActive)
	w.want(listedHeir, api.StatusActive)
}
