//go:build chaos

package chaos

import (
	"fmt"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
)

const accepted api.Reason = ""

// spent is a story's state, on a verifier that does one thing at a time.
type spent [consumers][maxLeaves]struct {
	taken, keyed bool
	verdict      uuid.UUID // zero until an answer names it
}

// step reports whether the attempt could come next. One with an unknown outcome
// always can, and does what it would. That it did nothing is the order in which it comes last.
func (s *story) step(state spent, a *attempt) (bool, spent) {
	slot := &state[a.consumer][a.leaf]
	if a.reason == api.KeyRevoked || a.reason == api.Expired && s.shortLived {
		return true, state // the key's own partition judges the first; clocks differ on the second
	}
	if s.restored && (a.reason == api.PredatesRestore || a.reason == api.KeyUnknown) {
		return true, state // a restore may have lost the leaf's accept, or its key
	}
	if !slot.taken {
		want := s.refusal(&state, a)
		if want == accepted {
			slot.taken, slot.keyed, slot.verdict = true, a.keyed, a.id
		}
		return !a.answered() || a.reason == want && !a.replayed, state
	}
	if !a.answered() {
		return true, state
	}
	retry, first := slot.keyed && a.keyed, a.first
	switch {
	case a.reason == accepted && retry:
		first = a.id
	case a.reason == api.NonceReplayed && (!retry || s.shortLived): // a key lapses with its leaf
	default:
		return false, state
	}
	if slot.verdict == uuid.Nil {
		slot.verdict = first
	}
	return slot.verdict == first, state
}

// refusal is what a leaf gets from a consumer that has not accepted it.
func (s *story) refusal(state *spent, a *attempt) api.Reason {
	switch s.shape {
	case stream:
		if a.leaf > 0 && !state[a.consumer][a.leaf-1].taken {
			return api.SegmentOutOfOrder
		}
	case family:
		siblings := 0
		for leaf := range uint8(maxLeaves) {
			if leaf != a.leaf && (state[0][leaf].taken || state[1][leaf].taken) {
				siblings++
			}
		}
		if siblings >= fanoutLimit {
			return api.FanoutExceeded
		}
	}
	return accepted
}

func (s *story) linearizable() bool {
	var operations []porcupine.Operation
	for i := range s.attempts {
		a := &s.attempts[i]
		// Of like attempts with unknown outcomes at most one took effect, and the
		// earliest could have in its place. Each one kept doubles the search.
		precedes := func(b attempt) bool {
			return !b.answered() && b.call < a.call && b.leaf == a.leaf && b.consumer == a.consumer && b.keyed == a.keyed
		}
		if a.answered() || !slices.ContainsFunc(s.attempts, precedes) {
			operations = append(operations, porcupine.Operation{Input: a, Call: a.call, Return: a.ret})
		}
	}
	return porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return spent{} },
		Step: func(state, input, _ any) (bool, any) { return s.step(state.(spent), input.(*attempt)) },
	}, operations)
}

func (k *keyHistory) linearizable() bool {
	// A transition needs the key to have been revoked or not, or either, and leaves it so.
	type transition func(revoked bool) (ok, after bool)
	var operations []porcupine.Operation
	add := func(when *span, step transition) {
		if when != nil {
			operations = append(operations, porcupine.Operation{Input: step, Call: when.call, Return: when.ret})
		}
	}
	add(k.lastLive, func(revoked bool) (bool, bool) { return !revoked, revoked })
	add(k.firstRevoked, func(revoked bool) (bool, bool) { return revoked, revoked })
	for i := range k.revocations {
		// All but the last try had an unknown outcome, and the first stands for those.
		if i == 0 || i == len(k.revocations)-1 {
			add(&k.revocations[i], func(bool) (bool, bool) { return true, true })
		}
	}
	return porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return false },
		Step: func(state, input, _ any) (bool, any) { return input.(transition)(state.(bool)) },
	}, operations)
}

// violations are described one a line, by the promise that was broken.
type violations struct{ replay, revocation, lost, forged, other []string }

func (v *violations) all() []string {
	return slices.Concat(v.replay, v.revocation, v.lost, v.forged, v.other)
}

// check must not run alongside the load.
func (h *history) check() (found violations) {
	for _, s := range h.stories {
		if !s.linearizable() {
			found.replay = append(found.replay, fmt.Sprintf("no order explains the verdicts on a story of shape %d: %v", s.shape, s.attempts))
		}
	}
	for _, k := range h.keys {
		if !k.linearizable() {
			found.revocation = append(found.revocation, fmt.Sprintf("key %s was live during %v and revoked during %v; its revocations ran %v", k.id, k.lastLive, k.firstRevoked, k.revocations))
		}
	}
	found.other = h.surprises
	return found
}

func (a attempt) String() string {
	return fmt.Sprintf("\n  consumer %d, leaf %d, keyed %t, from %d to %d: %q in %s after %s", a.consumer, a.leaf, a.keyed, a.call, a.ret, a.reason, a.id, a.first)
}

func TestTheModelTellsRightHistoriesFromWrong(t *testing.T) {
	one, two := uuid.UUID{1}, uuid.UUID{2}
	unknown := attempt{ret: never}
	for name, c := range map[string]struct {
		shape    shape
		attempts []attempt
		right    bool
	}{
		"two accepts":                     {single, []attempt{{id: one}, {id: two}}, false},
		"two accepts under one key":       {single, []attempt{{keyed: true, id: one}, {keyed: true, id: two}}, false},
		"a retry":                         {single, []attempt{{keyed: true, id: one}, {keyed: true, id: one}}, true},
		"a first accept called a repeat":  {single, []attempt{{keyed: true, id: one, replayed: true}}, false},
		"a retry without a key":           {single, []attempt{{id: one}, {id: one}}, false},
		"one accept for each consumer":    {single, []attempt{{id: one}, {consumer: 1, id: two}}, true},
		"a replay of nothing":             {single, []attempt{{reason: api.NonceReplayed, first: one}}, false},
		"a replay of another verdict":     {single, []attempt{{id: one}, {reason: api.NonceReplayed, first: two}}, false},
		"an unknown that landed":          {single, []attempt{unknown, {reason: api.NonceReplayed, first: one}}, true},
		"an unknown that did not":         {single, []attempt{unknown, {id: one}}, true},
		"an unknown that landed and left": {single, []attempt{unknown, {reason: api.NonceReplayed, first: one}, {id: two}}, false},
		"an early expiry":                 {single, []attempt{{reason: api.Expired}}, false},
		"a fence without a restore":       {single, []attempt{{reason: api.PredatesRestore}}, false},
		"a child too many":                {family, []attempt{{id: one}, {leaf: 1, consumer: 1}, {leaf: 2}}, false},
		"a child refused too soon":        {family, []attempt{{id: one}, {leaf: 1, reason: api.FanoutExceeded}}, false},
		"a segment skipped":               {stream, []attempt{{id: one}, {leaf: 2, id: two}}, false},
	} {
		for i := range c.attempts { // one after the other
			a := &c.attempts[i]
			a.call, a.ret = int64(2*i), max(a.ret, int64(2*i+1))
		}
		if got := (&story{shape: c.shape, attempts: c.attempts}).linearizable(); got != c.right {
			t.Errorf("%s: the model says %t", name, got)
		}
	}
}
