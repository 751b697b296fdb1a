package verifierdcli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/investigate/filters"
)

func newPoliciesResults() *cobra.Command {
	cmd := &cobra.Command{
		Use: "results NAME", Short: "Sum up the verdicts that have failed a policy since it was last changed",
		Example: "  verifierd policies results payments",
	}
	var since *time.Time
	optionalFlag(cmd, &since, filters.Since, "count from this `TIME` instead, such as 2h or 2027-01-02", func(text string) (time.Time, error) {
		return filters.ParseTime(text, time.Now())
	})
	return aboutPolicy(cmd, func(s *session, name string) error {
		results, err := s.client.PolicyResults(s.ctx, name, since)
		if err != nil {
			return err
		}
		if s.asJSON {
			return s.json(results)
		}
		format := "%d failed in %s mode since %s"
		if results.Partial {
			format = "more than " + format + "; only the newest are counted"
		}
		return errors.Join(
			s.linef(format, results.Failed, results.Mode, timeCell(&results.Since)),
			s.showDenials("RULE", "FAILED", results.ByRule),
			s.showDenials("LEAF'S DEPLOYER", "FAILED", results.ByDeployer),
			s.showDenials("CONSUMER", "FAILED", results.ByConsumer))
	})
}
