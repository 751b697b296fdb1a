package verify_test

import (
	"time"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func lifecycle(event, member string, value any) Edit {
	return All(Set("lifecycle.event", event), Set("lifecycle."+member, value))
}

func dependsOn(r *Receipt) Edit { return Set("depends_on", []string{r.ID}) }

// joining adds the leaves' chains to a request as its auxiliary chains.
func joining(leaves ...*Receipt) Object {
	var chains [][]*Receipt
	for _, leaf := range leaves {
		chains = append(chains, leaf.Chain())
	}
	return Object{"bundle.auxiliary_chains": chains}
}

// breaksTrace expects the last of these steps to break its trace.
func breaksTrace(steps ...Edit) func(*scene) {
	return func(s *scene) { s.rejects(s.under(nil, steps...).Request(), api.LineageInvalid, len(steps)-1) }
}

// lineageScenes cover the lifecycle and lineage checks, auxiliary chains and leaf events.
var lineageScenes = scenes{
	"new, with other members set": func(s *scene) {
		for _, edit := range []Edit{
			lifecycle("new", "branch_index", 1), lifecycle("new", "reload_count", 1),
			lifecycle("new", "constituents", []string{"a"}), lifecycle("new", "base_system_id", "a"),
		} {
			s.rejects(s.root(edit).Request(), api.LifecycleInvalid, 0)
		}
	},
	"reload": func(s *scene) {
		root, reload := s.root(Set("instance_id", "one")), All(lifecycle("reload", "reload_count", 1), Set("instance_id", "one"))
		s.accepts(s.under(root, reload).Request())
		s.rejects(s.root(reload).Request(), api.LifecycleInvalid, 0)
		s.rejects(s.Sign(s.bolt, root, dag, reload).Request(), api.LifecycleInvalid, 1)
		for _, edit := range []Edit{Set("instance_id", "two"), Set("system_id", "other"), Set("lifecycle.reload_count", 0), Set("lifecycle.branch_index", 1)} {
			s.rejects(s.under(root, All(reload, edit)).Request(), api.LifecycleInvalid, 1)
		}
	},
	"branch": func(s *scene) {
		root, branch := s.root(Set("instance_id", "one")), lifecycle("branch", "branch_index", 1)
		s.accepts(s.under(root, branch).Request())
		s.rejects(s.root(branch).Request(), api.LifecycleInvalid, 0)
		for _, edit := range []Edit{Set("instance_id", "one"), Set("system_id", "other"), Set("lifecycle.branch_index", 0)} {
			s.rejects(s.under(root, All(branch, edit)).Request(), api.LifecycleInvalid, 1)
		}
	},
	"composite": func(s *scene) {
		root, side := s.root(Set("instance_id", "one")), s.root(Set("instance_id", "two"))
		of := func(names ...string) Object {
			return s.under(root, All(lifecycle("composite", "constituents", names), Set("instance_id", "self"))).Request(joining(side))
		}
		s.accepts(of("one", "two"))
		for _, names := range [][]string{{"one"}, {"one", "one"}, {"one", "three"}, {"one", "self"}} {
			s.rejects(of(names...), api.LifecycleInvalid, 1)
		}
	},
	"fine_tune": func(s *scene) {
		root := s.under(s.root(Set("system_id", "base")), All())
		s.accepts(s.under(root, lifecycle("fine_tune", "base_system_id", "base")).Request())
		for _, base := range []any{nil, "agent", "unknown"} {
			s.rejects(s.under(root, lifecycle("fine_tune", "base_system_id", base)).Request(), api.LifecycleInvalid, 2)
		}
	},
	"a child older than its parent": func(s *scene) {
		s.accepts(s.under(s.root(), Set("created_at", s.Time(-time.Minute))).Request())
		s.rejects(s.under(s.root(), Set("created_at", s.Time(-time.Minute-time.Nanosecond))).Request(), api.LifecycleInvalid, 1)
	},

	"two turns, with parallel and denied calls": func(s *scene) {
		s.accepts(s.under(nil, Input(), Call("a", "allow"), Call("b", "allow"), Call("c", "deny"), Result("b"), Result("a"), Answer(3),
			Input(), Call("a", "deny"), Answer(1)).Request())
	},
	"an answer without an input":       breaksTrace(Answer(0)),
	"an input inside a turn":           breaksTrace(Input(), Input()),
	"a step after the answer":          breaksTrace(Input(), Answer(0), Call("a", "allow")),
	"a step of another request":        breaksTrace(All(Input(), Set("context.request_id", "r")), Answer(0)),
	"an answer by another instance":    breaksTrace(Input(), All(Answer(0), Set("instance_id", "other"))),
	"one call_id twice":                breaksTrace(Input(), Call("a", "deny"), Call("a", "allow")),
	"a result without a call":          breaksTrace(Input(), Result("a")),
	"a result for a denied call":       breaksTrace(Input(), Call("a", "deny"), Result("a")),
	"two results for a call":           breaksTrace(Input(), Call("a", "allow"), Result("a"), Result("a")),
	"an answer before a result":        breaksTrace(Input(), Call("a", "allow"), Answer(1)),
	"an answer that hides a tool call": breaksTrace(Input(), Call("a", "deny"), Answer(0)),
	"an answer by another deployer": func(s *scene) {
		s.rejects(s.Sign(s.bolt, s.root(Input()), dag, Answer(0)).Request(), api.LineageInvalid, 1)
	},
	"a prompt or a tool's result passed off as the answer": func(s *scene) {
		chain := s.under(nil, Input(), Call("a", "allow"), Result("a")).Chain()
		s.accepts(chain[2].Request(Object{"expect.event": "tool_result"}))
		for position, leaf := range chain {
			s.rejects(leaf.Request(), api.ExpectationFailed, position)
		}
	},
	"a denied call, even when a call is expected": func(s *scene) {
		s.rejects(s.under(nil, Input(), Call("a", "deny")).Request(Object{"expect.event": "tool_call"}), api.ExpectationFailed, 1)
	},

	"a join needs its branch": func(s *scene) {
		root := s.root()
		side := s.under(root, All())
		leaf := s.under(root, dependsOn(side))
		s.accepts(leaf.Request(joining(side)))
		s.accepts(s.under(root, dependsOn(root)).Request())
		s.rejects(leaf.Request(), api.LineageInvalid, 1)
	},
	"an auxiliary chain knows only those before it": func(s *scene) {
		first := s.root()
		second := s.root(dependsOn(first))
		s.accepts(s.root().Request(joining(first, second)))
		s.rejects(first.Request(joining(second)), api.LineageInvalid, 0).Auxiliary = new(0)
		s.rejects(s.root().Request(joining(second, first)), api.LineageInvalid, 0).Auxiliary = new(0)
	},
	"auxiliary chains are checked first": func(s *scene) {
		s.bolt.Status = api.StatusRevoked
		s.rejects(s.root(Set("nonce", 1)).Request(joining(s.root(), s.across(dag))), api.KeyRevoked, 1).Auxiliary = new(1)
	},
	"an auxiliary leaf has no audience or event rule": func(s *scene) {
		s.accepts(s.root().Request(joining(s.root(Input(), Set("audience", []string{"other"})))))
	},
}
