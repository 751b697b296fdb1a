package verify_test

import (
	"time"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func onlyDeployers(names ...string) Edit {
	return Set("terms.allowed_deployers", append([]string{}, names...))
}

func onlyTools(names ...string) Edit { return Set("terms.allowed_tools", append([]string{}, names...)) }

func calling(tool, decision string) Edit {
	return All(Call("1", decision), Set("event.tool.name", tool))
}

func maxHops(n int) Edit { return Set("terms.max_hops", n) }

// termsScenes cover what a receipt demands of its descendants.
var termsScenes = scenes{
	"terms bind every descendant, and later terms cannot widen them": func(s *scene) {
		root := s.root(onlyDeployers("bolt"))
		s.accepts(s.Sign(s.acme, s.Sign(s.bolt, root, dag), dag).Request(), cosigned, cosigned)
		s.rejects(s.Sign(s.core, s.Sign(s.bolt, root, dag), dag).Request(), api.TermsViolated, 2)
		s.rejects(s.Sign(s.core, s.Sign(s.bolt, root, dag, onlyDeployers("core")), dag).Request(), api.TermsViolated, 2)
		s.rejects(s.Sign(s.acme, s.Sign(s.bolt, root, dag, onlyDeployers()), dag).Request(), api.TermsViolated, 2)
	},
	"terms bind neither their own receipt nor its sources": func(s *scene) {
		side := s.Sign(s.core, nil, list)
		setter := s.Sign(s.acme, s.Sign(s.bolt, nil, list), dag, dependsOn(side), onlyDeployers(), maxHops(0))
		s.accepts(s.under(setter, dependsOn(side)).Request(joining(side)), cosigned)
		s.accepts(s.under(nil, Input(), All(calling("wire", "allow"), onlyTools()), Result("1"), Answer(1)).Request())
	},
	"terms limit the tools of allowed calls": func(s *scene) {
		root := s.root(onlyTools("search"))
		s.accepts(s.under(root, Input(), calling("search", "allow"), Result("1"), Answer(1)).Request())
		s.accepts(s.under(root, Input(), calling("wire", "deny"), Answer(1)).Request())
		s.rejects(s.under(root, Input(), calling("wire", "allow"), Result("1"), Answer(1)).Request(), api.TermsViolated, 2)
	},
	"hops count from the receipt that sets the terms": func(s *scene) {
		setter := s.Sign(s.acme, s.Sign(s.core, nil, list), dag, maxHops(1))
		child := s.Sign(s.bolt, s.under(setter, All()), dag, maxHops(5))
		s.accepts(s.Sign(s.bolt, child, list).Request(), cosigned, api.ConsentNotNeeded, cosigned)
		s.rejects(s.Sign(s.acme, child, dag).Request(), api.TermsViolated, 4)
	},
	"terms bind what a descendant joins, at the receipt that joins it": func(s *scene) {
		far := s.Sign(s.core, nil, list)
		near := s.Sign(s.bolt, nil, list, dependsOn(far))
		joined := func(terms Edit) Object {
			return s.under(s.root(terms), dependsOn(near), All()).Request(joining(far, near))
		}
		s.accepts(joined(All(onlyDeployers("bolt", "core"), maxHops(2))))
		s.rejects(joined(onlyDeployers("bolt")), api.TermsViolated, 1)
		s.rejects(joined(maxHops(1)), api.TermsViolated, 1)
	},
	"a branch counts its hops from its fork, unless that is above the terms": func(s *scene) {
		root := s.root(maxHops(1))
		sibling := s.Sign(s.core, root, dag)
		joined := func(terms Edit) Object {
			return s.Sign(s.bolt, s.Sign(s.bolt, root, dag, terms), list, dependsOn(sibling)).Request(joining(sibling))
		}
		s.accepts(joined(maxHops(1)), cosigned)
		s.rejects(joined(maxHops(0)), api.TermsViolated, 2)
	},
	"a breach inside a joined chain": func(s *scene) {
		side := s.Sign(s.bolt, s.root(maxHops(0)), dag)
		s.rejects(s.root(dependsOn(side)).Request(joining(side)), api.TermsViolated, 1).Auxiliary = new(0)
	},
	"under terms, a constituent must be a source": func(s *scene) {
		root, side := s.root(Set("instance_id", "one"), onlyDeployers("bolt")), s.Sign(s.bolt, nil, list, Set("instance_id", "two"))
		composite := lifecycle("composite", "constituents", []string{"one", "two"})
		s.accepts(s.under(root, All(composite, dependsOn(side))).Request(joining(side)))
		s.rejects(s.under(root, composite).Request(joining(side)), api.TermsViolated, 1)
	},
	"malformed terms": func(s *scene) {
		s.accepts(s.under(s.root(Set("terms", Object{"max_hops": nil})), Set("terms", nil)).Request())
		for _, edit := range []Edit{
			Set("terms.max_cost", 1), Set("terms", "none"), maxHops(-1), onlyTools(""), Set("terms.allowed_deployers", "acme"), All(V2, maxHops(1)),
		} {
			s.rejects(s.root(edit).Request(), api.MalformedReceipt, 0)
		}
	},
	"expected tools cover joined chains, and not denied calls": func(s *scene) {
		side := s.under(nil, Input(), calling("wire", "allow"))
		leaf := s.under(nil, Input(), calling("shell", "deny"), All(Answer(1), dependsOn(side)))
		s.accepts(leaf.Request(joining(side), Object{"expect.allowed_tools": []string{"wire"}}))
		s.rejects(leaf.Request(joining(side), Object{"expect.allowed_tools": []string{}}), api.ExpectationFailed, 2)
	},
	"expected hops count on into a joined chain with a root of its own": func(s *scene) {
		root, hops := s.root(), func(n int) Object { return Object{"expect.max_hops": n} }
		sibling, stranger := s.Sign(s.core, root, dag), s.Sign(s.core, nil, list)
		s.accepts(s.Sign(s.bolt, root, dag, dependsOn(sibling)).Request(joining(sibling), hops(1)), cosigned)
		leaf := s.Sign(s.bolt, root, dag, dependsOn(stranger))
		s.accepts(leaf.Request(joining(stranger), hops(2)), cosigned)
		s.rejects(leaf.Request(joining(stranger), hops(1)), api.ExpectationFailed, 1)
	},
	"the expected age of the chain covers every source": func(s *scene) {
		old := s.root(Set("created_at", now.Add(-time.Minute).Format(time.RFC3339)))
		age := func(seconds float64) Object { return Object{"expect.max_chain_age_seconds": seconds} }
		s.accepts(s.root().Request(joining(old), age(1)))
		s.accepts(s.under(old, All()).Request(age(60)))
		s.rejects(s.under(old, All()).Request(age(59.5)), api.ExpectationFailed, 1)
		s.rejects(s.root(dependsOn(old)).Request(joining(old), age(59.5)), api.ExpectationFailed, 0)
	},
}
