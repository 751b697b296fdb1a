package registry

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

const lineageKeys = 6

// endorseAtRandom grows and revokes a tree of keys, in which key n is always endorsed by key
// endorsers[n]. Key 0 is the admin's.
func (l *timeline) endorseAtRandom(t *rapid.T, endorsers []byte) {
	for range rapid.IntRange(0, 15).Draw(t, "changes") {
		l.commit(t, func(c *change) {
			n := rapid.ByteRange(0, lineageKeys-1).Draw(t, "key")
			key, endorser := c.Key(receipt.KeyID{n}), c.Key(receipt.KeyID{endorsers[n]})
			switch kind := rapid.SampledFrom([]string{"retire", "revoke", "leak", "self", "follow", "unfollow"}).Draw(t, "kind"); {
			case key == nil && n == 0:
				c.pin(&api.Key{Deployer: "a", Status: api.StatusActive})
			case key == nil && endorser != nil && isTrusted(endorser):
				c.pin(&api.Key{KeyID: receipt.KeyID{n}, Deployer: "a", Status: api.StatusActive, EndorsedBy: &endorser.KeyID})
				c.distrustSuccessors()
			case kind == "follow":
				c.setDeployer(api.Deployer{Name: "a", KeySetURL: "https://" + deployerNamed(n)}, "")
			case kind == "unfollow":
				c.setDeployer(api.Deployer{Name: "a"}, "")
			case key == nil:
			case kind == "retire":
				c.retire(key, nil)
			case kind == "revoke":
				c.revoke(key, &api.RevokeKey{Reason: "stolen"})
			case kind == "leak":
				c.revoke(key, &api.RevokeKey{Reason: "stolen", LeakedAt: new(time.Unix(rapid.Int64Range(1, 100).Draw(t, "leak"), 0))})
			case key.Status != api.StatusRevoked:
				c.addSelfRevocation(key, &api.RevocationStatement{Reason: "lost"})
				c.distrustSuccessors()
			}
		})
	}
}

func splitLineage(t *rapid.T) (original, diverged *timeline) {
	endorsers := make([]byte, lineageKeys)
	for n := byte(1); n < lineageKeys; n++ {
		endorsers[n] = rapid.ByteRange(0, n-1).Draw(t, "endorser")
	}
	original = new(timeline)
	original.endorseAtRandom(t, endorsers)
	diverged = original.upTo(len(original.records))
	original.endorseAtRandom(t, endorsers)
	diverged.endorseAtRandom(t, endorsers)
	return original, diverged
}

// checkNoLeakIsForgotten fails if a revocation in want has less effect in got.
func checkNoLeakIsForgotten(t *rapid.T, got, want *Snapshot) {
	for _, leaked := range want.KeysOf("a") {
		if leaked.Status != api.StatusRevoked {
			continue
		}
		for _, at := range []time.Time{time.Unix(1, 0), time.Unix(50, 0), time.Unix(100, 0)} {
			if want.RecallCovering(leaked.KeyID, at) != nil && got.RecallCovering(leaked.KeyID, at) == nil {
				t.Fatalf("key %s no longer recalls an accept at %d", leaked.KeyID, at.Unix())
			}
		}
		for _, key := range got.KeysOf("a") {
			for link := key; link != nil && link.EndorsedBy != nil; link = got.Key(*link.EndorsedBy) {
				if *link.EndorsedBy == leaked.KeyID && leaked.LeakedAt != nil && !link.PinnedAt.Before(*leaked.LeakedAt) && isTrusted(key) {
					t.Fatalf("key %s is %s, although it descends from the leak of %s", key.KeyID, key.Status, leaked.KeyID)
				}
			}
		}
	}
}

func TestARestoreKeepsTheLeaksOfBothHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		original, restored := splitLineage(t)
		before := restored.snapshot()
		restored.reapply(t, original.entries)
		got, want := restored.snapshot(), original.snapshot()
		checkNoLeakIsForgotten(t, got, want)
		checkNoLeakIsForgotten(t, got, before)
		for _, key := range want.KeysOf("a") {
			if after := got.Key(key.KeyID); isTrusted(after) && (!isTrusted(key) || key.NeedsReview && !after.NeedsReview) {
				t.Fatalf("got %+v, want %+v", after, key)
			}
		}
		if added := restored.reapply(t, original.entries); added > 0 {
			t.Fatalf("the same journal added %d more events", added)
		}
	})
}

func TestARollbackKeepsLeaksAndTheEndOfAKeySet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		original, database := splitLineage(t)
		seen := original.snapshot()
		rolledBack := seen.replacedBy(database.records)
		database.commit(t, func(c *change) {
			c.Snapshot = rolledBack
			c.reapplyLostRestrictions()
		})
		got := rolledBack.Extend(database.records[rolledBack.Version:])
		if got.lacksRestrictions() {
			t.Fatal("reapplying would never end")
		}
		checkNoLeakIsForgotten(t, got, seen)
		if address := got.Deployer("a").KeySetURL; len(seen.followedNames) > 0 && address != "" && address != seen.Deployer("a").KeySetURL {
			t.Fatalf("%s is followed again", address)
		}
	})
}

func TestARestoredKeyIsSuspendedByALeakThatItsEndorserDoesNotShow(t *testing.T) {
	pin := func(n byte) func(*change) {
		return func(c *change) {
			key := &api.Key{KeyID: receipt.KeyID{n}, Deployer: "a", Status: api.StatusActive}
			if n > 0 {
				key.EndorsedBy = &receipt.KeyID{n - 1}
			}
			c.pin(key)
		}
	}
	revoke := func(n byte, leakedAt *time.Time) func(*change) {
		return func(c *change) {
			c.revoke(c.Key(receipt.KeyID{n}), &api.RevokeKey{Reason: "stolen", LeakedAt: leakedAt})
		}
	}
	leak := new(time.Unix(0, 0))
	for name, histories := range map[string]struct{ database, journal []func(*change) }{
		"the key between them is revoked": {[]func(*change){revoke(1, nil), revoke(0, leak)}, []func(*change){pin(2)}},
		"a lost revocation gives no time": {[]func(*change){revoke(1, leak)}, []func(*change){pin(2), revoke(1, nil)}},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			original := new(timeline)
			original.commit(t, pin(0))
			original.commit(t, pin(1))
			restored := original.upTo(len(original.records))
			for _, plan := range histories.database {
				restored.commit(t, plan)
			}
			for _, plan := range histories.journal {
				original.commit(t, plan)
			}
			restored.reapply(t, original.entries)
			if got := restored.snapshot().Key(receipt.KeyID{2}); got.Status != api.StatusSuspended {
				t.Fatalf("got %+v", got)
			}
		}))
	}
}
