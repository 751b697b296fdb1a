package service_test

import (
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

func TestAnOperatorCanLeaveSignaturesToTheStandardLibrary(t *testing.T) {
	for _, stdlib := range []bool{false, true} {
		s := newSite(t, func(config *server.Config) { config.StdlibSignatures = stdlib })
		if got := s.API.Service.Verifier.Signatures == nil; got != stdlib {
			t.Errorf("with the switch at %v, the use of the standard library is %v", stdlib, got)
		}
		leaf := s.sign(nil)
		s.want(api.SignatureInvalid, s.billing.Do("POST", "/verify", leaf.Tampered(Set("incident_count", 1)).Request()))
		s.want(accepted, s.billing.Do("POST", "/verify", leaf.Request()))
	}
}
