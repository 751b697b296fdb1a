package investigate

import (
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// A trail is a receipt and its nearest ancestors, oldest first, with the result of checking
// each against the current registry.
type trail struct {
	receipt.Bundle
	links    []*link
	findings []verify.Finding
}

// above returns the parent at which the trail stops, or nil if it reaches the root.
func (t *trail) above() *receipt.Hash { return t.links[0].parent }

// valid reports whether the trail reaches its root and every receipt passes the checks.
func (t *trail) valid() bool {
	return t.above() == nil && !slices.ContainsFunc(t.findings, func(f verify.Finding) bool { return f.Reason != "" })
}

// trail follows parents from a receipt until it has length receipts, reaches the root, or
// comes to a receipt that is not stored.
func (rd *reader) trail(id receipt.Hash, length int) (*trail, error) {
	rd.trimCache()
	t := new(trail)
	for next := &id; next != nil && len(t.links) < length; {
		l, err := rd.link(*next, length-len(t.links)-1)
		if err != nil {
			return nil, err
		}
		if l == nil {
			break
		}
		t.links = append(t.links, l)
		next = l.parent
	}
	if len(t.links) == 0 {
		return nil, noReceipt(id)
	}
	slices.Reverse(t.links)
	if err := rd.review(t); err != nil {
		return nil, err
	}
	before := rd.size
	if err := rd.readAlternatives(t); err != nil {
		return nil, err
	}
	if rd.size > before {
		if err := rd.review(t); err != nil {
			return nil, err
		}
	}
	return t, rd.ctx.Err()
}

// review assembles the trail's bundle from the envelopes read so far, and checks it. It fails
// if the checks cost too much to finish.
func (rd *reader) review(t *trail) (err error) {
	t.Chain, err = rd.chooseEnvelopes(t.links)
	if err != nil {
		return err
	}
	t.AuxiliaryChains = branchesFor(t.Chain, t.links)
	t.findings = rd.verifier.Review(&t.Bundle, rd.registry, rd.now)
	return t.findings[0].Refusal
}

// alternativesRead bounds the bundles that are read in search of a better envelope for one
// receipt. The newest are read, so depositing a receipt again always makes its envelope
// visible.
const alternativesRead = 8

// readAlternatives reads other bundles that might make a failing receipt valid: those that
// contain it or its parent under another key, or that contain an auxiliary chain which it
// needs.
func (rd *reader) readAlternatives(t *trail) error {
	var queries [][]search.Term
	var ids []receipt.Hash
	for position, r := range t.Chain {
		finding := t.findings[position]
		count := len(queries)
		if finding.Reason != "" && !finding.Intact {
			queries = append(queries, []search.Term{search.Holding(r.ID)})
		}
		if finding.Reason != "" || position+1 < len(t.Chain) && !t.findings[position+1].Linked {
			for _, key := range rd.keysOf(r.Deployer) {
				if verify.MaySign(key, r) && !t.links[position].isUnder(key.KeyID) {
					queries = append(queries, []search.Term{search.Holding(r.ID), search.KeyID.Term(string(key.KeyID[:]))})
				}
			}
		}
		if len(queries) > count {
			ids = append(ids, r.ID)
		}
	}
	if err := rd.prefetch(search.Query{}, search.Holding, ids); err != nil {
		return err
	}
	for _, terms := range queries {
		holders, err := firstIDs(rd.having(terms...), alternativesRead)
		if err != nil {
			return err
		}
		for _, id := range holders {
			if rd.size > maxCachedBytes {
				break
			}
			if _, err := rd.read(id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (rd *reader) keysOf(deployer string) []*api.Key {
	if rd.keys[deployer] == nil {
		rd.keys[deployer] = rd.registry.KeysOf(deployer)
	}
	return rd.keys[deployer]
}

// chooseEnvelopes picks one envelope for each link, so that the chain has the fewest faults. A
// co-signature is valid for only one key of the parent and one of the child, so the choices
// depend on each other, and are made by dynamic programming along the chain.
func (rd *reader) chooseEnvelopes(links []*link) (receipt.Chain, error) {
	type choice struct {
		envelope *receipt.Receipt
		cost     int // the cost of the best chain that ends with this envelope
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
					cost, err := rd.cost(before.envelope, envelope)
					if err != nil {
						return nil, err
					}
					way.cost += cost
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
	return chain, nil
}

// cost rates a pair of envelopes, and lower is better. A revoked key costs less than a broken
// link, because a broken link would blame an honest child for an envelope that a thief signed.
func (rd *reader) cost(parent, child *receipt.Receipt) (int, error) {
	pair := receipt.Chain{parent, child}
	if parent == nil {
		pair = pair[1:]
	}
	switch finding := rd.verifier.Review(&receipt.Bundle{Chain: pair}, rd.registry, rd.now)[len(pair)-1]; {
	case !finding.Linked:
		return 2, finding.Refusal
	case finding.Reason == api.KeyRevoked:
		return 1, nil
	}
	return 0, nil
}
