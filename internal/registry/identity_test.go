package registry

import (
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry/journal"
)

const person = "sso:ada"

var farFuture = time.Now().Add(time.Hour)

func (l *timeline) changeIdentitiesAtRandom(t *rapid.T) {
	for range rapid.IntRange(0, 10).Draw(t, "changes") {
		l.commit(t, func(c *change) {
			n := rapid.IntRange(0, subjects-1).Draw(t, "subject")
			name := deployerNamed(byte(n))
			switch kind := rapid.SampledFrom([]string{"issuer", "binding", "sessions"}).Draw(t, "kind"); {
			case kind == "sessions":
				c.add(api.Event{Action: api.SessionsEndedAction, Subject: person})
			case kind == "issuer" && len(c.IssuersWithURL(name)) > 0:
				c.add(api.Event{Action: api.IssuerDeletedAction, Issuer: c.IssuersWithURL(name)[0]})
			case kind == "issuer":
				c.add(api.Event{Action: api.IssuerRegisteredAction, Issuer: &api.Issuer{ID: uuid.New(), IssuerSettings: api.IssuerSettings{URL: name}}})
			case len(c.BindingsOf(api.Workload{Subject: name})) > 0:
				c.deleteBinding(c.BindingsOf(api.Workload{Subject: name})[0], "")
			default:
				c.add(api.Event{Action: api.BindingCreatedAction, Binding: &api.Binding{ID: uuid.New(), Workload: api.Workload{Subject: name}}})
			}
		})
	}
}

// finds reports whether a JWT would find the issuer or binding that an event is about.
func (s *Snapshot) finds(event *api.Event) bool {
	if event.Issuer != nil {
		return slices.ContainsFunc(s.IssuersWithURL(event.Issuer.URL), func(issuer *api.Issuer) bool { return issuer.ID == event.Issuer.ID })
	}
	return slices.ContainsFunc(s.BindingsOf(event.Binding.Workload), func(binding *api.Binding) bool { return binding.ID == event.Binding.ID })
}

func TestARestoreBringsBackIssuersAndBindingsButNoDeletedOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		original := new(timeline)
		original.changeIdentitiesAtRandom(t)
		version := rapid.IntRange(0, len(original.records))
		restored := original.upTo(version.Draw(t, "backup"))
		for _, entries := range rapid.Permutation([][]journal.Entry{original.entries, original.upTo(version.Draw(t, "stale")).entries}).Draw(t, "order") {
			restored.reapply(t, entries)
		}
		got, want := restored.snapshot(), original.snapshot()
		for _, record := range original.records {
			if event := &record.Event; identitySubject(event) != "" && got.finds(event) != want.finds(event) {
				t.Fatalf("the subject of event %d is live: %t", event.Version, got.finds(event))
			}
		}
	})
}

func TestARollbackBringsBackNoIssuerBindingOrSession(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		original := new(timeline)
		original.changeIdentitiesAtRandom(t)
		kept := original.upTo(rapid.IntRange(0, len(original.records)).Draw(t, "kept"))
		before := original.snapshot()
		c := &change{Snapshot: before.replacedBy(kept.records)}
		c.reapplyLostRestrictions()
		for i, record := range c.records {
			record.ID, record.Version = uuid.New(), c.Version+int64(i)+1
		}
		got := c.Extend(c.records)
		if got.lacksRestrictions() {
			t.Fatal("the restrictions would be written again and again")
		}
		for i, record := range original.records {
			if event := &record.Event; identitySubject(event) != "" && got.finds(event) && !before.finds(event) {
				t.Fatalf("the subject of event %d is back", event.Version)
			}
			session := &auth.Principal{Name: person, SignOn: &auth.SignOn{Epoch: original.upTo(i).snapshot().SessionEpoch(person), ExpiresAt: farFuture}}
			if got.Authorizes(session, time.Now()) && !before.Authorizes(session, time.Now()) {
				t.Fatalf("a session from version %d is back", i)
			}
		}
	})
}

func TestNoWorkloadOrPersonActsUntilARestoreIsConfirmed(t *testing.T) {
	issuer, binding := &api.Issuer{ID: uuid.New()}, &api.Binding{ID: uuid.New()}
	callers := []*auth.Principal{
		{JWT: &auth.JWT{IssuerID: issuer.ID, BindingID: binding.ID, ExpiresAt: farFuture}},
		{Name: person, SignOn: &auth.SignOn{ExpiresAt: farFuture}},
	}
	snapshot := Build([]*Record{{Event: api.Event{Version: 1, Action: api.IssuerRegisteredAction, Issuer: issuer}}})
	for _, event := range []api.Event{
		{Version: 2, Action: api.BindingCreatedAction, Binding: binding},
		{Version: 3, Action: api.DatabaseRestoredAction, Recovery: &api.Recovery{}},
		{Version: 4, Action: api.RestoreConfirmedAction},
	} {
		snapshot = snapshot.Extend([]*Record{{Event: event}})
		for i, caller := range callers {
			if got := snapshot.Authorizes(caller, time.Now()); got != (event.Recovery == nil) {
				t.Errorf("after %s, caller %d is authorized: %t", event.Action, i, got)
			}
		}
	}
}
