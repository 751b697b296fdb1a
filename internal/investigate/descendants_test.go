package investigate_test

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/receipt"
)

func TestDescendantsArePagedNewestFirst(t *testing.T) {
	c := openCasebook(t)
	root := c.delegate(c.acme)
	var want []receipt.Hash
	for range 4 {
		child := c.sign(c.globex, root)
		grandchild, straggler := c.sign(c.initech, child), c.sign(c.globex, child)
		c.accept(grandchild)
		c.accept(child)
		c.deposit(straggler.Leaf())
		want = append(c.leaves(straggler, grandchild, child), want...)
	}
	c.equal(c.descendants(root.Leaf(), 100), want)
	c.equal(c.descendants(root.Leaf(), 1), want)
	c.equal(c.descendants(root.Leaf(), 5, func() { c.accept(c.sign(c.acme, root)) }), want)
}

func TestLaterChangesHideNoDescendant(t *testing.T) {
	c := openCasebook(t)
	consent := func(required bool) {
		c.Admin.Do("PATCH", "/admin/deployers/acme", api.PatchDeployer{RequireConsent: &required}).Want(http.StatusOK)
	}
	root, weak := c.delegate(c.acme), attest.Statement{Design: receipt.LinkedList}
	waived, unapproved := c.sign(c.globex, root, weak), c.sign(c.globex, root, weak)
	notarized := c.sign(c.globex, root, attest.Statement{CoSigners: []attest.CoSigner{c.initech}})
	c.deposit(root.Leaf())
	consent(false)
	c.deposit(waived.Leaf())
	consent(true)
	c.deposit(notarized.Leaf())
	c.deposit(c.sign(c.globex, unapproved).Bundle().Chain[1:]...)
	for _, signer := range []*attest.Signer{c.acme, c.globex, c.initech} {
		c.revoke(signer.KeyID())
	}
	c.equal(c.descendants(root.Leaf(), 10), c.leaves(notarized, waived))
}

// Any graph, stored in any order and in any pieces, has the descendants that its edges give.
func TestDescendantsMatchTheGraph(t *testing.T) {
	c := openCasebook(t)
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		var chains []*attest.Chain
		sources := map[receipt.Hash][]receipt.Hash{}
		for i := range 12 {
			var parent *attest.Chain
			var st attest.Statement
			if i > 0 && random.IntN(5) > 0 {
				parent = chains[random.IntN(i)]
			}
			if i > 0 && random.IntN(4) == 0 {
				st.Joins = []*attest.Chain{chains[random.IntN(i)]}
			}
			chain := c.sign([]*attest.Signer{c.acme, c.globex}[random.IntN(2)], parent, st)
			for _, source := range append(st.Joins, parent) {
				if source != nil {
					sources[chain.Leaf().ID] = slices.Concat(sources[chain.Leaf().ID], sources[source.Leaf().ID], c.leaves(source))
				}
			}
			chains = append(chains, chain)
		}
		for _, i := range random.Perm(len(chains)) {
			if links := chains[i].Bundle().Chain; len(links) > 1 && random.Uint64N(6) < seed {
				c.deposit(links[1+random.IntN(len(links)-1):]...)
			} else {
				c.accept(chains[i])
			}
		}
		for _, origin := range chains {
			want := slices.DeleteFunc(c.leaves(chains...), func(id receipt.Hash) bool { return !slices.Contains(sources[id], origin.Leaf().ID) })
			got := c.descendants(origin.Leaf(), 3)
			c.equal(c.descendants(origin.Leaf(), 1), got)
			c.equal(c.descendants(origin.Leaf(), 100), got)
			if len(got) != len(want) || slices.ContainsFunc(want, func(id receipt.Hash) bool { return !slices.Contains(got, id) }) {
				t.Fatalf("seed %d: got %.4x, want %.4x", seed, got, want)
			}
		}
	}
}

func TestDescendantsOutliveTheirFirstVerdict(t *testing.T) {
	c := openCasebook(t)
	child := c.delegate(c.acme, c.globex)
	grandchild := c.sign(c.initech, child)
	first := c.accept(child)
	c.accept(grandchild)
	_, err := c.API.Reads.Exec(t.Context(), "ALTER TABLE verdicts DISABLE TRIGGER USER; DELETE FROM verdicts WHERE id = '"+first.ID.String()+"'")
	c.check(err)
	c.equal(c.descendants(child.Bundle().Chain[0], 1), c.leaves(grandchild, child))
	c.wantHistory(child.Leaf(), "", "holds", "holds", "valid")
}

func TestQueriesHoldFewBundlesAtATime(t *testing.T) {
	c := openCasebook(t)
	links := c.delegate(slices.Repeat([]*attest.Signer{c.acme}, 30)...).Bundle().Chain
	for _, r := range links {
		c.deposit(r)
	}
	all := c.descendants(links[0], 100)
	c.equal(len(all), 29)
	investigate.LimitCache(t, 10*len(links[1].JSON()))
	c.equal(c.descendants(links[0], 100), all)
	c.consumer.Do("GET", c.path(links.Leaf(), "/history"), nil).Want(http.StatusUnprocessableEntity)
	c.wantHistory(links.Leaf(), "?limit=2", "holds", "holds", "incomplete")
}
