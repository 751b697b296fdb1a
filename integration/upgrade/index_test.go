package upgrade_test

import (
	"slices"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestAReleasesRejectionsAreFoundByTheFailedDeployer(t *testing.T) {
	forEachFixture(t, func(s *site) {
		s.loadAsOriginal()
		s.serve()
		admin, checked := s.as("admin"), 0
		faulttest.Await(s.t, "the index to be rebuilt", func() bool { return admin.Do("GET", "/verdicts?failed_deployer=x", nil).Status != 503 })
		for _, past := range s.Verdicts {
			var verdict api.Verdict
			must.Do(json.Unmarshal([]byte(past.Answer), &verdict))
			if deployer := verdict.FailedLink().Deployer; deployer != "" {
				found := servertest.Decode[api.Page[api.Verdict]](admin.Do("GET", "/verdicts?failed_deployer="+deployer, nil), 200)
				if !slices.ContainsFunc(found.Items, func(v api.Verdict) bool { return v.ID == verdict.ID }) {
					s.t.Errorf("%s is not found by %s", past.Name, deployer)
				}
				checked++
			}
		}
		if checked == 0 {
			s.t.Error("the fixture has no rejection")
		}
		s.verifierd("index", "check")
		s.verifierd("index", "rebuild")
		s.verifierd("index", "check")
		s.checkReads()
	})
}
