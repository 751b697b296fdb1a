package verify_test

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"testing"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify"
)

func TestARetryUnderTheChildsOtherKeyGetsTheFirstVerdict(t *testing.T) {
	w, state, verdict := newWorld(1), verify.NewState(0), uuid.New()
	first := w.Sign(w.bolt, w.root(), dag)
	second, other := first.SealedBy(w.NewKey("bolt")), w.Sign(w.bolt, first.Parent, dag)
	spend := func(leaf *Receipt, id uuid.UUID, key string) verify.Outcome {
		s := plain.Spend(parse(leaf.Request(), verify.Act), id, key)
		s.NoteRetained()
		return s.Decide(state)
	}
	if first.ID == second.ID || spend(first, verdict, "job").Kind != verify.Accepted || spend(other, uuid.New(), "other").Kind != verify.Accepted {
		t.Fatal("the seals must differ, and the first use of each draft must pass")
	}
	if got := spend(second, uuid.New(), "job"); got.Kind != verify.Retried || got.FirstVerdict != verdict || got.NewlyRetained != nil {
		t.Errorf("under the same key: %+v", got)
	}
	if got := spend(second, uuid.New(), "new"); got.Rejection.Reason != api.NonceReplayed || got.FirstVerdict != verdict {
		t.Errorf("under a new key: %+v", got)
	}
	if got := spend(second, uuid.New(), "other"); got.Kind != verify.KeyReused {
		t.Errorf("under another draft's key: %+v", got)
	}
	chain := parse(first.Request(), verify.Act).Bundle.Chain
	if !verify.SameLeaf(chain, parse(second.Request(), verify.Act).Bundle.Chain) || verify.SameLeaf(chain, parse(other.Request(), verify.Act).Bundle.Chain) {
		t.Error("SameLeaf must hold for the two seals alone")
	}
}

// storedKey spells out how the first release made the keys of its replay state.
func storedKey(parts ...string) verify.StateKey {
	var text []byte
	for _, part := range parts {
		text = append(binary.BigEndian.AppendUint32(text, uint32(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return verify.StateKey(sum[:])
}

func TestACoSignedReceiptThatTheFirstRulesSpentStaysSpentAndCounted(t *testing.T) {
	w, state, verdict := newWorld(1), verify.NewState(0), uuid.New()
	parent := w.Sign(w.bolt, w.root(), dag, Set("max_children", 2))
	old := w.Sign(w.core, parent, dag)
	parentID, oldID := string(must.Get(hex.DecodeString(parent.ID))), string(must.Get(hex.DecodeString(old.ID)))
	state.Stored[storedKey("consumed", "billing", oldID)] = string(verdict[:])
	state.Stored[storedKey("idempotency", "billing", "job")] = oldID
	state.Stored[storedKey("child", parentID, oldID)] = oldID
	state.Stored[storedKey("children", parentID)] = "1"

	if got := plain.Spend(parse(old.Request(), verify.Act), uuid.New(), "job").Decide(state); got.Kind != verify.Retried || got.FirstVerdict != verdict {
		t.Errorf("a retry got %+v", got)
	}
	for i, step := range []struct {
		leaf *Receipt
		want api.Reason
	}{
		{old, api.NonceReplayed},
		{w.Sign(w.core, parent, dag), ""},
		{w.Sign(w.core, parent, dag), api.FanoutExceeded},
		{w.Sign(w.core, old, list), ""},
	} {
		if got := decide(plain, parse(step.leaf.Request(), verify.Act), w.Registry(), state); got.Reason != step.want {
			t.Errorf("step %d: got %q, want %q", i, got.Reason, step.want)
		}
	}
}

func TestAnAuditCountsTwoSealsAsOneLeafOnlyUnderTheRulesThatDid(t *testing.T) {
	w := newWorld(1)
	first := w.Sign(w.bolt, w.root(), dag)
	second := first.SealedBy(w.NewKey("bolt"))
	quotas := func(leaf *Receipt, rules verify.Rules) []verify.Quota {
		request := parse(leaf.Request(), verify.Act)
		request.Rules = rules
		return plain.Spend(request, uuid.New(), "").LeafQuotas()
	}
	collide := func(a, b []verify.Quota) (found bool) {
		for _, x := range a {
			for _, y := range b {
				found = found || x.Key == y.Key && x.Member != y.Member
			}
		}
		return found
	}
	if !collide(quotas(first, verify.RulesV2), quotas(second, verify.RulesV2)) || !collide(quotas(first, verify.RulesV1), quotas(first, verify.RulesV2)) {
		t.Error("an audit would miss a second accept")
	}
	if collide(quotas(first, verify.RulesV1), quotas(second, verify.RulesV1)) {
		t.Error("an audit would blame what the first rules allowed")
	}
}
