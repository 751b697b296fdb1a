package console_test

import (
	"net/http"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestOnlyALiveSessionDrawsOnItsTokensShare(t *testing.T) {
	s := servertest.Start(t, func(c *server.Config) {
		c.Admission = admission.DefaultLimits
		c.Admission.Requests = 4
	})
	live := signedIn(t, s.Admin.Enrol("oncall", api.RoleResponder))
	ended := live
	ended.cookie += "x"
	for held := 0; held < 2; {
		if ticket, err := s.API.Gate.Enter(t.Context(), "oncall", admission.Submit); err == nil {
			defer ticket.Leave()
			held++
		}
	}
	live.get("/console/").want(http.StatusServiceUnavailable)
	ended.get("/console/").want(http.StatusSeeOther)
}
