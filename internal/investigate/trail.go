package investigate

import (
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// A trail is a receipt and its nearest ancestors, oldest first, as they hold now.
type trail struct {
	receipt.Bundle
	links    []*link
	findings []verify.Finding
}

// above returns the parent at which the trail stops, or nil if it reaches the root.
func (t *trail) above() *receipt.Hash { return t.links[0].parent }

func (t *trail) valid() bool {
	return t.above() == nil && !slices.ContainsFunc(t.findings, func(f verify.Finding) bool { return f.Reason != "" })
}

// judgedTrail is trail for an answer that says whether it holds.
func (a *archive) judgedTrail(id receipt.Hash, length int) (*trail, error) {
	if a.registry.Stopped != nil {
		return nil, a.registry.Stopped
	}
	return a.trail(id, length)
}

// trail follows parents from a receipt until it has length receipts, the root, or one that is not stored.
func (a *archive) trail(id receipt.Hash, length int) (*trail, error) {
	a.makeRoom()
	t := new(trail)
	for next := &id; next != nil && len(t.links) < length; {
		l, err := a.link(*next, length-len(t.links)-1)
		if err != nil {
			return nil, err
		} else if l == nil {
			break
		}
		t.links, next = append(t.links, l), l.parent
	}
	if len(t.links) == 0 {
		return nil, noReceipt(id)
	}
	slices.Reverse(t.links)
	a.review(t)
	before := a.size
	if err := a.readAlternatives(t); err != nil {
		return nil, err
	}
	if a.size > before {
		a.review(t)
	}
	return t, a.ctx.Err()
}

func (a *archive) review(t *trail) {
	t.Chain = a.chooseEnvelopes(t.links)
	t.AuxiliaryChains = branchesFor(t.Chain, t.links)
	t.findings = a.verifier.Review(&t.Bundle, a.registry, a.now)
}

// alternativesRead bounds the bundles read in search of one better envelope.
// They are the newest, so depositing a receipt again always brings it to light.
const alternativesRead = 8

// readAlternatives reads bundles that may make a failing receipt hold: those
// with it or its parent under another key, or with a branch that it needs.
func (a *archive) readAlternatives(t *trail) error {
	var queries [][]search.Term
	var ids []receipt.Hash
	for position, r := range t.Chain {
		finding, count := t.findings[position], len(queries)
		if finding.Reason != "" && !finding.Intact {
			queries = append(queries, []search.Term{search.Holding(r.ID)})
		}
		if finding.Reason != "" || position+1 < len(t.Chain) && !t.findings[position+1].Linked {
			for _, key := range a.keysOf(r.Deployer) {
				if verify.MaySign(key, r) && !t.links[position].isUnder(key.KeyID) {
					queries = append(queries, []search.Term{search.Holding(r.ID), search.KeyID.Term(string(key.KeyID[:]))})
				}
			}
		}
		if len(queries) > count {
			ids = append(ids, r.ID)
		}
	}
	if err := a.prefetch(search.Query{}, search.Holding, ids); err != nil {
		return err
	}
	for _, terms := range queries {
		holders, err := firstIDs(a.having(terms...), alternativesRead)
		for _, id := range holders {
			if err == nil && a.size <= maxArchiveBytes {
				_, err = a.read(id)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *archive) keysOf(deployer string) []*api.Key {
	if a.keys[deployer] == nil {
		a.keys[deployer] = a.registry.KeysOf(deployer)
	}
	return a.keys[deployer]
}

// chooseEnvelopes returns the chain with the fewest faults. A co-signature
// holds under only one key of the parent and one of the child, so no envelope
// can be chosen on its own.
func (a *archive) chooseEnvelopes(links []*link) receipt.Chain {
	type choice struct {
		envelope *receipt.Receipt
		cost     int // of the best chain that ends so
		before   *choice
	}
	cheapest := func(choices []*choice) *choice {
		return slices.MinFunc(choices, func(a, b *choice) int { return a.cost - b.cost })
	}
	previous := []*choice{{}}
	for _, l := range links {
		var current []*choice
		for _, envelope := range l.envelopes {
			var ways []*choice
			for _, before := range previous {
				way := &choice{envelope, before.cost, before}
				if len(previous) > 1 || len(l.envelopes) > 1 {
					way.cost += a.cost(before.envelope, envelope)
				}
				ways = append(ways, way)
			}
			current = append(current, cheapest(ways))
		}
		previous = current
	}
	chain := make(receipt.Chain, len(links))
	for position, c := len(links)-1, cheapest(previous); position >= 0; position, c = position-1, c.before {
		chain[position] = c.envelope
	}
	return chain
}

// cost prefers a revoked key to a broken link, which would blame an honest child for a thief's envelope.
func (a *archive) cost(parent, child *receipt.Receipt) int {
	pair := receipt.Chain{parent, child}
	if parent == nil {
		pair = pair[1:]
	}
	switch finding := a.verifier.Review(&receipt.Bundle{Chain: pair}, a.registry, a.now)[len(pair)-1]; {
	case !finding.Linked:
		return 2
	case finding.Reason == api.KeyRevoked:
		return 1
	}
	return 0
}
