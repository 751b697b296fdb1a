package verify_test

import (
	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func onlyDeployers(names ...string) Edit {
	return Set("terms.allowed_deployers", append([]string{}, names...))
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
}
