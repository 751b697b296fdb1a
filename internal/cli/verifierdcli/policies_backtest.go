package verifierdcli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/investigate/filters"
)

func newPoliciesBacktest() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backtest FILE --since TIME",
		Short: "Count the stored accepts that a draft policy would have denied",
		Long: `Run the policy in FILE over the stored accepts of the consumers that it names, each as of
its own time. Nothing is changed. FILE is as for "policies apply". A long run reports its
progress on standard error, and slows down while the service is busy verifying.`,
		Example: "  verifierd policies backtest payments.yaml --since 30d",
		Args:    exactly("FILE"),
	}
	var (
		since, until *time.Time
		name         *string
	)
	parseTime := func(text string) (time.Time, error) { return filters.ParseTime(text, time.Now()) }
	for flag, target := range map[string]**time.Time{filters.Since: &since, filters.Until: &until} {
		filter, _ := filters.Named(flag)
		optionalFlag(cmd, target, flag, filter.About, parseTime)
	}
	setting.Require(cmd, filters.Since)
	nameFlag(cmd, &name, "name", "the `NAME` of the policy to run, if FILE holds several")
	return remote(cmd, func(s *session, args []string) error {
		draft, err := readDraft(args[0], name)
		if err != nil {
			return err
		}
		progress := newProgressLine(nil, cmd.ErrOrStderr())
		report, err := s.client.Backtest(s.ctx, api.BacktestRequest{Policy: draft, Since: *since, Until: until}, func(counts api.Backtest) {
			if progress.terminal == nil {
				cmd.PrintErrln(backtestCounts(counts), "so far")
			}
			progress.showf("%s so far", backtestCounts(counts))
		})
		progress.clear()
		if err != nil {
			return err
		}
		return s.showBacktest(report)
	})
}

// readDraft returns the file's only policy, or the one with this name.
func readDraft(path string, name *string) (api.Policy, error) {
	policies, err := readPolicyFile(path)
	if err != nil {
		return api.Policy{}, err
	}
	policies = slices.DeleteFunc(policies, func(p api.Policy) bool { return name != nil && p.Name != *name })
	switch {
	case len(policies) == 1:
		return policies[0], nil
	case name == nil:
		return api.Policy{}, fmt.Errorf("%s holds %d policies: choose one with --name", path, len(policies))
	default:
		return api.Policy{}, fmt.Errorf("%s holds %d policies named %q", path, len(policies), *name)
	}
}

func backtestCounts(report api.Backtest) string {
	return fmt.Sprintf("examined %d, would deny %d", report.Examined, report.WouldDeny)
}

func (p printer) showBacktest(report api.Backtest) error {
	if p.asJSON {
		return p.json(report)
	}
	lines := []string{backtestCounts(report)}
	if report.Unreadable > 0 {
		lines = append(lines, fmt.Sprintf("Another %d could not be read: `verifierd audit` says why.", report.Unreadable))
	} else if report.Examined == 0 {
		lines = append(lines, "These consumers have no stored accepts in that period, so this shows nothing about the policy.")
	}
	return errors.Join(p.lines(lines...), p.showDenials("RULE", "WOULD DENY", report.ByRule), p.showDenials("LEAF'S DEPLOYER", "WOULD DENY", report.ByDeployer))
}

func (p printer) showDenials(title, countTitle string, counts []api.Denials) error {
	if len(counts) == 0 {
		return nil
	}
	rows := [][]string{{}, {title, countTitle, "NEWEST VERDICT"}}
	for _, denials := range counts {
		row := []string{denials.Name, strconv.FormatInt(denials.WouldDeny, 10)}
		if len(denials.Examples) > 0 {
			row = append(row, denials.Examples[0].String())
		}
		rows = append(rows, row)
	}
	return p.table(rows...)
}
