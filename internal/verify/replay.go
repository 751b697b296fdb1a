package verify

import (
	"iter"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Spend lists the replay state that a request would write if it were accepted. That
// is also all the state that the replay check reads. Make one only for a request
// that has passed the stateless checks.
type Spend struct {
	limits  Limits
	request *Request
	// firstExpiry is when the first of the bundle's receipts expires, settled or not.
	firstExpiry time.Time

	nonces      []positionedEntry
	consumed    []Entry // one for each of the leaf's spentIDs; nil for a deposit, which binds nonces only
	idempotency *Entry
	stream      *streamStep
	children    []child
	retained    []Entry // one for each output, if the request retains them and can be retried
}

// A positionedEntry is an entry together with the receipt that needs it, so that a
// rejection can point to that receipt.
type positionedEntry struct {
	Entry
	chain, position int
}

// Spend prepares the replay check for a request, which will be recorded as the
// verdict with this id. The idempotency key may be empty.
func (v *Verifier) Spend(request *Request, verdict uuid.UUID, idempotencyKey string) *Spend {
	return v.SpendAfter(Settled{}, request, verdict, idempotencyKey)
}

// Settled is the part of a bundle that an earlier accept has recorded in the replay state: the
// first Receipts of the main chain, which must leave out the leaf, and the first AuxiliaryChains.
type Settled struct{ Receipts, AuxiliaryChains int }

// Covers reports whether the receipt at a position of the chain with this index is settled.
func (s Settled) Covers(index, position int) bool {
	if index == receipt.MainChain {
		return position < s.Receipts
	}
	return index < s.AuxiliaryChains
}

// SpendAfter is like Spend, but leaves out the nonces and edges of the settled receipts. They are
// bound and counted already, so the replay check would find nothing wrong with them and write
// nothing for them. The caller must make sure that the replay state has not lost what the earlier
// accept wrote, other than by pruning.
func (v *Verifier) SpendAfter(settled Settled, request *Request, verdict uuid.UUID, idempotencyKey string) *Spend {
	s := &Spend{
		limits: v.Limits, request: request, firstExpiry: request.Bundle.Chain.Leaf().ExpiresAt,
		nonces: make([]positionedEntry, 0, len(request.Bundle.Chain)-settled.Receipts),
	}
	for index, chain := range request.Bundle.Chains() {
		for position, r := range chain {
			if r.ExpiresAt.Before(s.firstExpiry) {
				s.firstExpiry = r.ExpiresAt
			}
			if settled.Covers(index, position) {
				continue
			}
			binding := Entry{stateKey("nonce", string(r.KeyID[:]), string(r.Nonce[:])), string(r.ID[:]), r.ExpiresAt}
			s.nonces = append(s.nonces, positionedEntry{binding, index, position})
			if position > 0 && chain[position-1].MaxChildren != nil && request.Purpose != Deposit {
				s.children = append(s.children, childrenAt(request, chain, index, position)...)
			}
		}
	}
	if request.Purpose == Deposit {
		return s
	}
	leaf := request.Bundle.Chain.Leaf()
	for _, id := range request.spentIDs(request.Bundle.Chain, len(request.Bundle.Chain)-1) {
		value := string(verdict[:])
		if id != leaf.ID {
			value += string(leaf.ID[:]) // A draft's entry also says which receipt spent it.
		}
		s.consumed = append(s.consumed, Entry{stateKey("consumed", request.Consumer, string(id[:])), value, leaf.ExpiresAt})
	}
	if idempotencyKey != "" {
		s.idempotency = &Entry{stateKey("idempotency", request.Consumer, idempotencyKey), string(leaf.ID[:]), leaf.ExpiresAt}
	}
	if leaf.Segment != nil {
		s.stream = newStreamStep(request, v.Limits)
	}
	return s
}

// NoteRetained records in the replay state which outputs are retained with this
// request. A retry can then retain a further output, but cannot bring back one that
// has been erased since. It does nothing without an idempotency key.
func (s *Spend) NoteRetained() {
	if s.idempotency == nil {
		return
	}
	chain := s.request.Bundle.Chain
	leaf, draft := chain.Leaf(), draftID(chain, len(chain)-1)
	for _, output := range s.request.Outputs {
		key := stateKey("retained", s.request.Consumer, string(draft[:]), strconv.Itoa(output.Position))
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

// Claims yields the write-once entries that an accept adds to the replay state. It
// may yield an entry more than once.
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
		for _, entries := range [...][]Entry{s.retained, s.consumed} {
			for _, entry := range entries {
				if !yield(entry) {
					return
				}
			}
		}
		if s.idempotency != nil {
			yield(*s.idempotency)
		}
	}
}

// Positions returns the keys of the entries that an accept updates: the parents'
// child counters and the stream position. It may return a key more than once.
func (s *Spend) Positions() (keys []StateKey) {
	for i := range s.children {
		keys = append(keys, s.children[i].counter)
	}
	if s.stream != nil {
		keys = append(keys, s.stream.Key)
	}
	return keys
}

// IdempotencyClaim returns the key of the idempotency claim, if there is one. Other
// claims count until they are pruned, but the caller must ignore this one as soon as
// it has expired.
func (s *Spend) IdempotencyClaim() (StateKey, bool) {
	if s.idempotency == nil {
		return StateKey{}, false
	}
	return s.idempotency.Key, true
}

// Outcome is the result of the replay check. The zero value is a rejection.
type Outcome struct {
	Kind OutcomeKind
	// Rejection is the failure, if Kind is Rejected.
	Rejection Result
	// FirstVerdict is the id of the earlier accept of this leaf. It is set if Kind is
	// Retried, or if the reason for the rejection is nonce_replayed.
	FirstVerdict uuid.UUID
	// NewlyRetained lists, if Kind is Retried, the outputs that this attempt retains and
	// no earlier attempt did.
	NewlyRetained []Output
}

// OutcomeKind is the kind of an Outcome.
type OutcomeKind int

const (
	// Rejected means that the request failed the replay check.
	Rejected OutcomeKind = iota
	// Accepted means that the request passed, and the state now includes its spend.
	Accepted
	// Retried means that this leaf was accepted before under the same idempotency key.
	Retried
	// KeyReused means that another leaf was accepted under this idempotency key.
	KeyReused
	// BelowFloor means that a receipt expires by the prune floor, so state that the
	// check needs may be gone. To learn which receipt, judge the request again with
	// its Floor set.
	BelowFloor
)

// Decide runs the replay check. The caller must have loaded into state the stored
// value of every key in Claims and Positions. On an accept, Decide writes the spend
// to state. On a retry it writes only the claims for NewlyRetained, and otherwise it
// writes nothing.
func (s *Spend) Decide(state *State) Outcome {
	if s.request.Purpose != Deposit && s.expiresBy(state.Floor) {
		return Outcome{Kind: BelowFloor}
	}
	firstVerdict, firstLeaf := s.earlierAccept(state)
	leafUnderKey := ""
	if s.idempotency != nil {
		leafUnderKey = state.value(s.idempotency.Key)
		if leafUnderKey != "" && leafUnderKey != s.idempotency.Value && leafUnderKey != firstLeaf {
			return Outcome{Kind: KeyReused}
		}
	}
	if conflict := s.findNonceConflict(state); conflict != nil {
		f := faultf(api.NonceConflict, "another receipt under this key already has this nonce")
		return Outcome{Rejection: f.at(conflict.chain, conflict.position)}
	}
	if s.consumed != nil {
		if refusal, refused := s.checkLeaf(state, firstVerdict, leafUnderKey != ""); refused {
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

// earlierAccept returns the id of the verdict in which this consumer spent the leaf, or ""
// if it has not. If that accept was of the same draft under another key, it also returns
// that receipt's id.
func (s *Spend) earlierAccept(state *State) (verdict, otherLeaf string) {
	for _, entry := range s.consumed {
		if value := state.value(entry.Key); value != "" {
			end := min(len(value), len(uuid.UUID{}))
			return value[:end], value[end:]
		}
	}
	return "", ""
}

// expiresBy reports whether any receipt in the bundle expires at or before floor.
func (s *Spend) expiresBy(floor time.Time) bool { return !floor.Before(s.firstExpiry) }

// findNonceConflict returns the first receipt whose key and nonce belong to another
// receipt, either in the replay state or in this bundle. It returns nil if there is
// none. Each key has its own nonces, so a draft that is sealed under two keys does not
// conflict with itself.
func (s *Spend) findNonceConflict(state *State) *positionedEntry {
	// The nonce check has already ruled out conflicts within one chain, so this map is
	// needed only if the bundle has several.
	var presented map[StateKey]string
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

// checkLeaf refuses a leaf that this consumer has spent, that a restore may have
// forgotten, or that is out of order in its stream. first is the verdict that spent the
// leaf, if any. sameKey says that the leaf was accepted under the request's idempotency
// key, which makes the request a retry.
func (s *Spend) checkLeaf(state *State, first string, sameKey bool) (refusal Outcome, refused bool) {
	chain := s.request.Bundle.Chain
	reject := func(f *fault) Result { return f.at(receipt.MainChain, len(chain)-1) }

	if first != "" {
		copy(refusal.FirstVerdict[:], first)
		if sameKey {
			refusal.Kind = Retried
			refusal.NewlyRetained = s.claimRetained(state)
			return refusal, true
		}
		refusal.Rejection = reject(faultf(api.NonceReplayed, "this consumer already accepted this output, in verdict %s", refusal.FirstVerdict))
		return refusal, true
	}
	if state.PredatesRestore(chain.Leaf(), s.limits) {
		f := faultf(api.PredatesRestore, "the database was restored, or its clock was reset, at %s, and an accept of this leaf may have been lost: have it signed anew", formatTime(state.RestoredAt))
		return Outcome{Rejection: reject(f)}, true
	}
	if s.stream != nil {
		if f := s.stream.checkOrder(state.value(s.stream.Key)); f != nil {
			return Outcome{Rejection: reject(f)}, true
		}
	}
	return Outcome{}, false
}
