package verify

import (
	"iter"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Spend is what a request that passed checks 1 to 12 would write to the replay
// state, and so all that check 13 reads from it.
type Spend struct {
	limits  Limits
	request *Request

	nonces      []placed
	consumed    *Entry // nil for a deposit, which binds nonces only
	idempotency *Entry
	stream      *streamStep
	children    []child
	retained    []Entry // one for each output, if the request retains them and can be retried
}

// placed is an entry that the receipt at one place in the bundle needs.
type placed struct {
	Entry
	chain, position int
}

// Spend prepares check 13 for the verdict with this id. The idempotency key may be empty.
func (v *Verifier) Spend(request *Request, verdict uuid.UUID, idempotencyKey string) *Spend {
	s := &Spend{limits: v.Limits, request: request, nonces: make([]placed, 0, len(request.Bundle.Chain))}
	for index, chain := range request.Bundle.Chains() {
		for position, r := range chain {
			binding := Entry{stateKey("nonce", string(r.KeyID[:]), string(r.Nonce[:])), string(r.ID[:]), r.ExpiresAt}
			s.nonces = append(s.nonces, placed{binding, index, position})
			if position > 0 && chain[position-1].MaxChildren != nil && request.Purpose != Deposit {
				s.children = append(s.children, childOf(request, chain[position-1], r, index, position))
			}
		}
	}
	if request.Purpose == Deposit {
		return s
	}
	leaf := request.Bundle.Chain.Leaf()
	s.consumed = &Entry{stateKey("consumed", request.Consumer, string(leaf.ID[:])), string(verdict[:]), leaf.ExpiresAt}
	if idempotencyKey != "" {
		s.idempotency = &Entry{stateKey("idempotency", request.Consumer, idempotencyKey), string(leaf.ID[:]), leaf.ExpiresAt}
	}
	if leaf.Segment != nil {
		s.stream = newStreamStep(request, v.Limits)
	}
	return s
}

// NoteRetained makes the spend remember which outputs were retained with it. A
// retry can then add an output, but cannot bring back one that has been erased.
func (s *Spend) NoteRetained() {
	if s.idempotency == nil {
		return
	}
	leaf := s.request.Bundle.Chain.Leaf()
	for _, output := range s.request.Outputs {
		key := stateKey("retained", s.request.Consumer, string(leaf.ID[:]), strconv.Itoa(output.Position))
		s.retained = append(s.retained, Entry{key, "retained", leaf.ExpiresAt})
	}
}

// claimRetained returns the outputs that no earlier attempt retained, and claims them.
func (s *Spend) claimRetained(state *State) (added []Output) {
	for i, entry := range s.retained {
		if state.value(entry.Key) == "" {
			state.claim(entry)
			added = append(added, s.request.Outputs[i])
		}
	}
	return added
}

// Claims yields the entries that an accept writes once, possibly with repeats.
func (s *Spend) Claims() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for i := range s.nonces {
			if !yield(s.nonces[i].Entry) {
				return
			}
		}
		for i := range s.children {
			for _, entry := range s.children[i].claims() {
				if !yield(entry) {
					return
				}
			}
		}
		for _, entry := range s.retained {
			if !yield(entry) {
				return
			}
		}
		for _, entry := range [...]*Entry{s.consumed, s.idempotency} {
			if entry != nil && !yield(*entry) {
				return
			}
		}
	}
}

// Positions returns the keys of the state that an accept moves, possibly with repeats.
func (s *Spend) Positions() (keys []StateKey) {
	for i := range s.children {
		keys = append(keys, s.children[i].counter)
	}
	if s.stream != nil {
		keys = append(keys, s.stream.Key)
	}
	return keys
}

// IdempotencyClaim returns the key of the idempotency claim, if there is one.
// Unlike other claims, it lapses the moment that it expires.
func (s *Spend) IdempotencyClaim() (StateKey, bool) {
	if s.idempotency == nil {
		return StateKey{}, false
	}
	return s.idempotency.Key, true
}

// Outcome is what check 13 found. The zero value accepts nothing.
type Outcome struct {
	Kind OutcomeKind
	// Rejection is set with Rejected.
	Rejection Result
	// FirstVerdict is the earlier accept, with Retried and with nonce_replayed.
	FirstVerdict uuid.UUID
	// NewlyRetained are, with Retried, the outputs that only this attempt retains.
	NewlyRetained []Output
}

// OutcomeKind tells the outcomes apart.
type OutcomeKind int

const (
	// Rejected is a failure of check 13.
	Rejected OutcomeKind = iota
	// Accepted means that the state now holds the spend.
	Accepted
	// Retried is the same leaf under the same idempotency key as an earlier accept.
	Retried
	// KeyReused is an idempotency key under which another leaf was accepted.
	KeyReused
	// BelowFloor means that state which the request needs may have been pruned.
	// Judging it again with the floor says which receipt has expired.
	BelowFloor
)

// Decide runs check 13, and writes to the state only on an accept, or for a retry's NewlyRetained.
func (s *Spend) Decide(state *State) Outcome {
	if s.request.Purpose != Deposit && s.expiresBy(state.Floor) {
		return Outcome{Kind: BelowFloor}
	}
	keyHolds := ""
	if s.idempotency != nil {
		if keyHolds = state.value(s.idempotency.Key); keyHolds != "" && keyHolds != s.idempotency.Value {
			return Outcome{Kind: KeyReused}
		}
	}
	if conflict := s.findNonceConflict(state); conflict != nil {
		f := faultf(api.NonceConflict, "another receipt under this key already has this nonce")
		return Outcome{Rejection: f.at(conflict.chain, conflict.position)}
	}
	if s.consumed != nil {
		if refusal, refused := s.checkLeaf(state, keyHolds != ""); refused {
			return refusal
		}
	}
	counts, excess := countChildren(state, s.children)
	if excess != nil {
		f := faultf(api.FanoutExceeded, "the parent allows %d children, and has them already", excess.limit)
		return Outcome{Rejection: f.at(excess.chain, excess.position)}
	}

	for entry := range s.Claims() {
		state.claim(entry)
	}
	for key, count := range counts {
		state.Positions[key] = count
	}
	if s.stream != nil {
		state.Positions[s.stream.Key] = s.stream.Entry
	}
	return Outcome{Kind: Accepted}
}

func (s *Spend) expiresBy(floor time.Time) bool {
	for i := range s.nonces {
		if !floor.Before(s.nonces[i].ExpiresAt) {
			return true
		}
	}
	return false
}

func (s *Spend) findNonceConflict(state *State) *placed {
	var presented map[StateKey]string // within one chain, check 12 has seen to it
	if len(s.request.Bundle.AuxiliaryChains) > 0 {
		presented = make(map[StateKey]string, len(s.nonces))
	}
	for i := range s.nonces {
		nonce := &s.nonces[i]
		for _, holder := range [...]string{state.value(nonce.Key), presented[nonce.Key]} {
			if holder != "" && holder != nonce.Value {
				return nonce
			}
		}
		if presented != nil {
			presented[nonce.Key] = nonce.Value
		}
	}
	return nil
}

func (s *Spend) checkLeaf(state *State, sameKey bool) (refusal Outcome, refused bool) {
	chain := s.request.Bundle.Chain
	var f *fault
	if first := state.value(s.consumed.Key); first != "" {
		copy(refusal.FirstVerdict[:], first)
		if sameKey {
			refusal.Kind = Retried
			refusal.NewlyRetained = s.claimRetained(state)
			return refusal, true
		}
		f = faultf(api.NonceReplayed, "this consumer already accepted this output, in verdict %s", refusal.FirstVerdict)
	} else if !state.RestoredAt.IsZero() && chain.Leaf().CreatedAt.Before(state.RestoredAt.Add(s.limits.Leeway)) {
		f = faultf(api.PredatesRestore, "the database was restored from a backup at %s, and an accept of this leaf may have been lost: have it signed anew", stamp(state.RestoredAt))
	} else if s.stream != nil {
		f = s.stream.follows(state.value(s.stream.Key))
	}
	if f == nil {
		return refusal, false
	}
	refusal.Rejection = f.at(receipt.MainChain, len(chain)-1)
	return refusal, true
}
