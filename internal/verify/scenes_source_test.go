package verify_test

import (
	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func allowing(names ...string) Object { return Object{"expect.allowed_deployers": names} }

func exactly(names ...string) Object { return Object{"expect.deployers": names} }

// sourceScenes cover the demands that reach past the leaf.
var sourceScenes = scenes{
	"a joined deployer must be expected": func(s *scene) {
		side := s.Sign(s.bolt, nil, list)
		leaf := s.root(dependsOn(side))
		s.accepts(s.root(dependsOn(side)).Request(joining(side)))
		s.accepts(leaf.Request(joining(side), exactly("acme"), allowing("bolt", "acme")))
		s.accepts(s.Sign(s.bolt, leaf, dag).Request(joining(side), exactly("acme", "bolt")), api.ConsentCosigned)
		for _, demand := range []Object{allowing("acme", "core"), allowing("bolt"), exactly("acme")} {
			s.rejects(leaf.Request(joining(side), demand), api.ExpectationFailed, 0)
		}
	},
	"sources are followed through parents and dependencies": func(s *scene) {
		far := s.Sign(s.acme, s.Sign(s.core, nil, list), dag)
		near := s.under(s.root(dependsOn(far)), All())
		leaf := s.under(s.root(dependsOn(near)), All())
		s.accepts(leaf.Request(joining(far, near), allowing("acme", "core")))
		s.rejects(leaf.Request(joining(far, near), allowing("acme")), api.ExpectationFailed, 1)
	},
	"a chain or a descendant that nothing uses is not a source": func(s *scene) {
		used := s.root()
		unused := joining(s.Sign(s.core, nil, list), s.Sign(s.bolt, used, dag))
		s.accepts(s.root(dependsOn(used)).Request(unused, exactly("acme"), allowing("acme")))
	},
	"a constituent that is not a source": func(s *scene) {
		root, side := s.root(Set("instance_id", "one")), s.root(Set("instance_id", "two"))
		composite := lifecycle("composite", "constituents", []string{"one", "two"})
		s.accepts(s.under(root, All(composite, dependsOn(side))).Request(joining(side), allowing("acme")))
		s.rejects(s.under(root, composite).Request(joining(side), allowing("acme")), api.ExpectationFailed, 1)
		s.rejects(s.under(root, composite, Set("instance_id", "two")).Request(joining(side), exactly("acme")), api.ExpectationFailed, 2)
	},
	"a joined source whose base system is not a source": func(s *scene) {
		base := s.root(Set("system_id", "base"))
		tuned := s.root(lifecycle("fine_tune", "base_system_id", "base"))
		s.accepts(s.root(dependsOn(tuned)).Request(joining(base, tuned)))
		s.accepts(s.root().Request(joining(base, tuned), allowing("acme")))
		s.rejects(s.root(dependsOn(tuned)).Request(joining(base, tuned), allowing("acme")), api.ExpectationFailed, 0)
	},
	"an ancestor of another tenant": func(s *scene) {
		north, south := Set("context.tenant_id", "north"), Set("context.tenant_id", "south")
		demand := Object{"expect.tenant_id": "south"}
		s.accepts(s.under(nil, south, All(), south).Request(demand))
		s.accepts(s.under(nil, north, south).Request())
		s.rejects(s.under(nil, north, south).Request(demand), api.ExpectationFailed, 1)
		s.rejects(s.under(nil, south, north, south).Request(demand), api.ExpectationFailed, 2)
	},
}
