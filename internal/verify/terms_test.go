package verify_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/lineage"
	"github.com/verifierd/verifierd/receipt"
)

// naive works out terms from their definition, one receipt's terms at a time.
type naive map[receipt.Hash]receipt.Chain // each receipt's chain, from its root

func newNaive(bundle *receipt.Bundle) naive {
	n := naive{}
	for _, chain := range bundle.Chains() {
		for position, r := range chain {
			n[r.ID] = chain[:position+1]
		}
	}
	return n
}

func (n naive) addSources(id receipt.Hash, to map[receipt.Hash]bool) {
	for _, r := range n[id] {
		if !to[r.ID] {
			to[r.ID] = true
			for _, dependency := range r.DependsOn {
				n.addSources(dependency, to)
			}
		}
	}
}

// hops counts from chain[from] to each receipt that the rest of the chain brings in,
// apart from those that are exempt.
func (n naive) hops(chain receipt.Chain, from int, exempt map[receipt.Hash]bool) map[receipt.Hash]int64 {
	hops := map[receipt.Hash]int64{chain[from].ID: 0}
	countOn := func(before, r *receipt.Receipt) {
		hops[r.ID] = hops[before.ID]
		if before.Deployer != r.Deployer {
			hops[r.ID]++
		}
	}
	for position := from; position < len(chain); position++ {
		if position > from {
			countOn(chain[position-1], chain[position])
		}
		for queue := []*receipt.Receipt{chain[position]}; len(queue) > 0; queue = queue[1:] {
			for _, dependency := range queue[0].DependsOn {
				before := queue[0]
				for _, r := range n[dependency] {
					if _, isCounted := hops[r.ID]; !isCounted {
						if exempt[r.ID] {
							continue
						}
						countOn(before, r)
						queue = append(queue, r)
					}
					before = r
				}
			}
		}
	}
	return hops
}

// breaches reports whether any source of the chain's leaf breaks the terms in the chain.
func (n naive) breaches(chain receipt.Chain) bool {
	for position, setter := range chain {
		terms := setter.Terms
		if terms == nil {
			continue
		}
		exempt, sources := map[receipt.Hash]bool{}, map[receipt.Hash]bool{}
		n.addSources(setter.ID, exempt)
		n.addSources(chain.Leaf().ID, sources)
		hops := n.hops(chain, position, exempt)
		for id := range sources {
			switch r := n[id].Leaf(); {
			case exempt[id]:
			case terms.AllowedDeployers != nil && r.Deployer != setter.Deployer && !slices.Contains(terms.AllowedDeployers, r.Deployer),
				terms.AllowedTools != nil && r.Event != nil && r.Event.Policy.Decision == receipt.Allow && !slices.Contains(terms.AllowedTools, r.Event.Tool.Name),
				terms.MaxHops != nil && hops[id] > *terms.MaxHops:
				return true
			}
		}
	}
	return false
}

func (n naive) firstBreach(chain receipt.Chain) int {
	return slices.IndexFunc(chain, func(r *receipt.Receipt) bool { return n.breaches(n[r.ID]) })
}

func someOf(random *rand.Rand, names ...string) []string {
	return slices.DeleteFunc(names, func(string) bool { return random.IntN(3) == 0 })
}

// randomStep signs under a known receipt or a new root, perhaps with terms, joins and a tool call.
func (w *world) randomStep(random *rand.Rand, known []*Receipt) *Receipt {
	key := []*Key{w.acme, w.bolt, w.core}[random.IntN(3)]
	var parent *Receipt
	if random.IntN(6) > 0 {
		parent = known[max(random.IntN(len(known)), random.IntN(len(known)))]
	}
	ids := []string{}
	for range random.IntN(3) {
		ids = append(ids, known[random.IntN(len(known))].ID)
	}
	edits := []Edit{Set("depends_on", ids)}
	if random.IntN(6) == 0 {
		edits = append(edits, onlyDeployers(someOf(random, "acme", "bolt", "core")...))
	}
	if random.IntN(6) == 0 {
		edits = append(edits, onlyTools(someOf(random, "search", "wire")...))
	}
	if random.IntN(3) == 0 {
		edits = append(edits, maxHops(random.IntN(4)))
	}
	if random.IntN(4) == 0 {
		instance := Set("instance_id", fmt.Sprint(len(known)))
		parent = w.Sign(key, parent, list, Input(), instance)
		edits = append(edits, calling([]string{"search", "wire"}[random.IntN(2)], []string{"allow", "deny"}[random.IntN(2)]), instance)
	}
	return w.Sign(key, parent, list, edits...)
}

func TestTermsAndHopsAgreeWithANaiveReference(t *testing.T) {
	verifier := &verify.Verifier{Limits: verify.DefaultLimits, Memo: new(verify.Memo)}
	seen := map[string]int{}
	for seed := range uint64(60) {
		w, random := newWorld(seed), rand.New(rand.NewPCG(seed, 0))
		w.waive("acme", "bolt", "core")
		known := []*Receipt{w.root()}
		for range 18 {
			leaf := w.randomStep(random, known)
			request := parse(leaf.Request(joining(known...)), verify.Inspect)
			chain, reference := request.Bundle.Chain, newNaive(request.Bundle)
			got := verifier.Judge(request, w.Registry())
			if want := reference.firstBreach(chain); want >= 0 {
				if got.Reason != api.TermsViolated || got.Position != want || got.Auxiliary != nil {
					t.Fatalf("seed %d: got %+v, want a breach at %d", seed, got, want)
				}
				term, _, _ := strings.Cut(got.Detail[strings.Index(got.Detail, "terms."):], " ")
				seen[fmt.Sprint(term, strings.HasPrefix(got.Detail, "the joined"))]++
				continue
			}
			if !got.Valid {
				t.Fatalf("seed %d: got %+v, want no breach", seed, got)
			}
			known = append(known, leaf)

			var most int64
			for _, hops := range reference.hops(chain, 0, nil) {
				most = max(most, hops)
			}
			subject := verify.NewSubject(request.Bundle, now)
			if subject.Unmet(&api.Expect{MaxHops: &most}) != nil || subject.Unmet(&api.Expect{MaxHops: new(most - 1)}) == nil {
				t.Fatalf("seed %d: max_hops does not first hold at %d", seed, most)
			}
		}
	}
	if len(seen) != 6 {
		t.Errorf("each term should be breached both in a chain and across a join, but got %v", seen)
	}
}

func TestUnmetNamesEachFailingMemberOnce(t *testing.T) {
	w := newWorld(1)
	side := w.Sign(w.core, w.Sign(w.core, nil, list, Input()), list, calling("wire", "allow"))
	request := parse(w.root(dependsOn(side)).Request(joining(side)), verify.Act)
	var got []string
	for _, unmet := range verify.NewSubject(request.Bundle, now.Add(1e9)).Unmet(&api.Expect{
		Deployer: new("acme"), SystemID: new("other"), Deployers: []string{"bolt"},
		AllowedTools: []string{}, MaxHops: new(int64(0)), MaxChainAgeSeconds: new(0.5),
	}) {
		got = append(got, unmet.Member)
	}
	if want := []string{"system_id", "deployers", "allowed_tools", "max_hops", "max_chain_age_seconds"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAReviewAndADepositApplyTerms(t *testing.T) {
	w := newWorld(1)
	side := w.Sign(w.core, nil, list)
	setter := w.under(w.root(dependsOn(side)), onlyDeployers())
	inside := w.under(setter, dependsOn(side))
	outside := w.Sign(w.bolt, inside, dag)
	findings := plain.Review(parse(outside.Request(joining(side)), verify.Act).Bundle, w.Registry(), now)
	if !findings[2].Intact || findings[3].Reason != api.TermsViolated || !findings[3].Linked {
		t.Errorf("got %+v", findings)
	}
	// The missing root is what makes the joined chain one of the terms' own sources.
	partial := With(RequestFor(setter, inside, outside), "bundle.auxiliary_chains", [][]*Receipt{side.Chain()})
	if got := plain.Judge(parse(partial, verify.Deposit), w.Registry()); got.Reason != api.TermsViolated || got.Position != 2 {
		t.Errorf("got %+v", got)
	}
}

// joinedUnderTerms returns a request in which each of many chains sets terms, and then
// joins the same long chain.
func (w *world) joinedUnderTerms(chains, length int) *verify.Request {
	leaves := []*Receipt{w.under(nil, slices.Repeat([]Edit{All()}, length)...)}
	for range chains {
		leaves = append(leaves, w.under(w.root(onlyDeployers()), dependsOn(leaves[0])))
	}
	return parse(leaves[chains].Request(joining(leaves[:chains]...)), verify.Act)
}

func TestTermsAcrossJoinsHaveALimit(t *testing.T) {
	w := newWorld(1)
	verifier := &verify.Verifier{Limits: verify.DefaultLimits, Memo: new(verify.Memo)}
	request := w.joinedUnderTerms(201, 500)
	if got := verifier.Judge(request, w.Registry()); got.Valid || !errors.Is(got.Refusal, verify.ErrTermsTooCostly) {
		t.Errorf("past the limit: got %+v", got)
	}
	request.Rules = verify.RulesV2
	if got := verifier.Judge(request, w.Registry()); !got.Valid {
		t.Errorf("recomputed: got %+v", got)
	}
	request.Rules = 0
	request.Bundle.AuxiliaryChains = request.Bundle.AuxiliaryChains[:200]
	if got := verifier.Judge(request, w.Registry()); !got.Valid {
		t.Errorf("at the limit: got %+v", got)
	}
}

// benchmarkJudge times the checks apart from signatures, which a memo holds.
func benchmarkJudge(b *testing.B, w *world, request *verify.Request) {
	verifier, registry := &verify.Verifier{Limits: verify.DefaultLimits, Memo: new(verify.Memo)}, w.Registry()
	verifier.Judge(request, registry)
	b.ReportAllocs()
	for b.Loop() {
		if result := verifier.Judge(request, registry); !result.Valid {
			b.Fatal(result.Detail)
		}
	}
}

func BenchmarkTermsAtTheLimit(b *testing.B) {
	w := newWorld(1)
	benchmarkJudge(b, w, w.joinedUnderTerms(200, 500))
}

// BenchmarkTermsOnEveryReceipt checks only the terms of one chain. The time for each
// receipt should not grow with the length.
func BenchmarkTermsOnEveryReceipt(b *testing.B) {
	terms := All(onlyDeployers("bolt", "core"), onlyTools("search"), maxHops(2))
	for _, length := range []int{41, 410, 4096} {
		chain := parse(newWorld(1).under(nil, slices.Repeat([]Edit{terms}, length)...).Request(), verify.Act).Bundle.Chain
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			for b.Loop() {
				graph := lineage.Graph{}
				var node *lineage.Node
				for _, r := range chain {
					node, _ = graph.Add(r, node)
					if err := node.CheckTerms(nil); err != nil {
						b.Fatal(err)
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*length), "ns/receipt")
		})
	}
}

// BenchmarkDemandsOnSources checks all four demands on chains that each join the one before.
func BenchmarkDemandsOnSources(b *testing.B) {
	expect := &api.Expect{AllowedDeployers: []string{"acme"}, AllowedTools: []string{}, MaxHops: new(int64(0)), MaxChainAgeSeconds: new(60.0)}
	for _, length := range []int{41, 410, 4096} {
		w := newWorld(1)
		roots := []*Receipt{w.root()}
		for len(roots) < length {
			roots = append(roots, w.root(dependsOn(roots[len(roots)-1])))
		}
		bundle := parse(roots[length-1].Request(joining(roots[:length-1]...)), verify.Act).Bundle
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			for b.Loop() {
				if unmet := verify.NewSubject(bundle, now).Unmet(expect); unmet != nil {
					b.Fatal(unmet)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*length), "ns/receipt")
		})
	}
}
