package attest_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/receipt"
)

var designs = []receipt.Design{receipt.LinkedList, receipt.Merkle, receipt.SignedDAG}

// Statements are drawn with no regard for the rules, so this holds the signer's
// refusals to the verifier's as well.
func TestWhateverIsSignedIsAccepted(t *testing.T) {
	signers := map[string]*attest.Signer{"acme": acme, "globex": globex}
	events := []receipt.LifecycleEvent{"", "", "", receipt.LifecycleReload, receipt.LifecycleBranch, receipt.LifecycleComposite, receipt.LifecycleFineTune}
	rapid.Check(t, func(t *rapid.T) {
		chains := []*attest.Chain{under(nil, acme)}
		earlier := rapid.Custom(func(t *rapid.T) *attest.Chain {
			chain := chains[len(chains)-1-rapid.IntRange(0, len(chains)-1).Draw(t, "age")]
			if rapid.Bool().Draw(t, "travelled") {
				return viaJSON(chain)
			}
			return chain
		})
		for range 10 {
			signer := signers[rapid.SampledFrom([]string{"acme", "globex"}).Draw(t, "deployer")]
			st := attest.Statement{
				System:    rapid.SampledFrom([]string{"planner", "é😀"}).Draw(t, "system"),
				Design:    rapid.SampledFrom(designs).Draw(t, "design"),
				Lifecycle: receipt.Lifecycle{Event: rapid.SampledFrom(events).Draw(t, "lifecycle")},
				Joins:     rapid.SliceOfN(earlier, 0, 2).Draw(t, "joins"),
			}
			if len(st.Joins) == 0 && rapid.Bool().Draw(t, "v2") {
				st.Version = receipt.V2
			}
			if rapid.IntRange(0, 4).Draw(t, "root") < 4 {
				st.Parent = earlier.Draw(t, "parent")
				if parent := signers[st.Parent.Leaf().Deployer]; parent != signer {
					st.Design, st.CoSigners = "", by(parent)
				}
			}
			if chain, err := signer.Sign(ctx, st); err == nil {
				chains = append(chains, chain)
			} else if st.Lifecycle.Event == "" {
				t.Fatal(err)
			}
		}
		wantAccepted(t, under(nil, acme, chains[len(chains)-1], earlier.Draw(t, "also")), "")
	})
}

func TestSiblingsShareNothing(t *testing.T) {
	merkle := func(parent *attest.Chain, joins ...*attest.Chain) *attest.Chain {
		return must(acme.Sign(ctx, attest.Statement{System: "agent", Parent: parent, Joins: joins, Design: receipt.Merkle}))
	}
	parent := merkle(merkle(merkle(nil)), under(nil, globex), under(nil, globex), under(nil, globex))
	scribbled := parent.Bundle()
	clear(scribbled.Chain)
	clear(scribbled.AuxiliaryChains[0])

	leaves := make([]*attest.Chain, 8)
	var group sync.WaitGroup
	for i := range leaves {
		group.Go(func() { leaves[i] = merkle(merkle(parent, under(nil, notary))) })
	}
	group.Wait()
	for _, leaf := range leaves {
		wantAccepted(t, leaf, "")
	}
}

func TestJoinsAreDeduplicated(t *testing.T) {
	root := under(nil, acme)
	left, right := under(root, acme), under(root, acme)
	further := under(right, acme)
	joined := under(left, acme, right)
	for name, c := range map[string]struct {
		chain *attest.Chain
		want  []*attest.Chain
	}{
		"an ancestor":           {under(left, acme, root, viaJSON(left)), nil},
		"twice":                 {under(left, acme, right, viaJSON(right)), []*attest.Chain{right}},
		"again later":           {under(viaJSON(joined), acme, right), []*attest.Chain{right}},
		"a prefix":              {under(left, acme, further, right), []*attest.Chain{further}},
		"an extension":          {under(joined, acme, further), []*attest.Chain{further}},
		"what a branch joined":  {under(root, acme, viaJSON(joined)), []*attest.Chain{right, joined}},
		"relied on, then grown": {under(root, acme, joined, further), []*attest.Chain{right, joined, further}},
	} {
		wantAccepted(t, c.chain, "")
		if !slices.EqualFunc(c.chain.Bundle().AuxiliaryChains, c.want, func(got receipt.Chain, want *attest.Chain) bool {
			return got.Leaf().ID == want.Leaf().ID
		}) {
			t.Errorf("%s: wrong auxiliary chains", name)
		}
	}
}

func TestBrokenBundlesAreNotResumed(t *testing.T) {
	named := func(parent *attest.Chain) *attest.Chain {
		return must(acme.Sign(ctx, attest.Statement{System: "agent", Instance: "same", Parent: parent}))
	}
	a, b, c := named(named(nil)).Bundle().Chain, named(nil).Leaf(), under(nil, acme).Leaf()
	unsigned := must(draftFor(under(nil, acme), globex).WithEdgeSignatures(nil))
	for want, bundle := range map[string]*receipt.Bundle{
		"missing":                           nil,
		"empty":                             {},
		"neither parsed nor sealed":         {Chain: receipt.Chain{nil}},
		"receipt 0: it stands first":        {Chain: a[1:]},
		"receipt 1: ancestry_depth":         {Chain: receipt.Chain{a[0], b}},
		"receipt 1: parent_id":              {Chain: receipt.Chain{c, a[1]}},
		"receipt 1: chain_proof":            {Chain: receipt.Chain{b, a[1]}},
		"one edge signature for each":       {Chain: receipt.Chain{c, unsigned.Seal(c.KeyID, c.Signature)}},
		"auxiliary chain 0, receipt 0: it ": {Chain: a, AuxiliaryChains: []receipt.Chain{a[1:]}},
	} {
		wantError(t, errorOf(attest.Resume(bundle)), want)
	}
	wantError(t, errorOf(attest.ParseChain([]byte(`{"chain":[{}]}`))), "lacks the member")
}

func TestBundleLimit(t *testing.T) {
	// Each branch repeats the trunk, so few signatures fill a bundle.
	trunk := grow(nil, receipt.LinkedList, 62)
	var branches []*attest.Chain
	for range 64 {
		branches = append(branches, under(trunk, acme))
	}
	full := under(under(trunk, acme, branches...), acme)
	if count := len(slices.Collect(viaJSON(full).Bundle().Receipts())); count != receipt.MaxReceipts {
		t.Fatalf("the bundle has %d receipts", count)
	}
	if _, err := acme.Sign(ctx, attest.Statement{System: "agent", Parent: full}); !errors.Is(err, receipt.ErrTooManyReceipts) {
		t.Errorf("got %v", err)
	}
}

func grow(chain *attest.Chain, design receipt.Design, by int) *attest.Chain {
	for i := range by {
		chain = must(acme.Sign(ctx, attest.Statement{System: fmt.Sprint("agent", i%3), Parent: chain, Design: design}))
	}
	return chain
}
