package verifierdcli

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
)

// addListFlags adds the flags that search and sort a list of keys, deployers or tokens, and returns
// the query that parsing them will fill in.
func addListFlags(cmd *cobra.Command, statuses []string) url.Values {
	query := url.Values{}
	setting.Single(cmd, "search", "only those that match this `TEXT`: part of a name in any case, the start of an id, or a public key",
		func(text string) error { return filters.Filter{Name: filters.Text}.Set(query, text, time.Now()) })
	setting.Choice(cmd, "status", "only those with this `STATUS`", statuses, func(status string) { query.Set("status", status) })
	setting.Choice(cmd, "sort", "the `ORDER` (default newest)", registry.Sorts, func(sort string) { query.Set("sort", sort) })
	return query
}

func newSearch() *cobra.Command {
	cmd := &cobra.Command{
		Use: "search TEXT", Short: "Find keys, deployers, policies, tokens, receipts, verdicts and deposits by one text",
		Long: `Find every kind of thing by a name, an id, a digest or a public key, and show the first few of
each kind. The list commands show all of them, with --search. The exit code is 1 if nothing matches.`,
		Example: `  verifierd search acme
  verifierd search "$(sha256sum prices.pdf)"`,
		Args: exactly("TEXT"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, args []string) error {
		matches, err := s.client.Search(s.ctx, args[0])
		if err != nil {
			return err
		}
		var groups matchGroups
		addGroup(&groups, "key", matches.Keys, keyHeader, keyRow)
		addGroup(&groups, "deployer", matches.Deployers, deployerHeader, deployerRow)
		addGroup(&groups, "policy name", matches.Policies, []string{"POLICY", "MODE"}, func(p api.Policy) []string { return []string{p.Name, string(p.Mode)} })
		addGroup(&groups, "token", matches.Tokens, []string{"ID", "NAME", "ROLE"}, func(t api.Token) []string { return []string{t.ID.String(), t.Name, string(t.Role)} })
		if matches.Receipt != nil {
			groups = append(groups, matchGroup{heading: "1 receipt, which `verifierd history` shows"})
		}
		addGroup(&groups, "verdict", &matches.Verdicts, verdictHeader, verdictRow)
		addGroup(&groups, "deposit", &matches.Deposits, depositHeader, depositRow)
		if s.asJSON {
			return answer(len(groups) > 0, s.json(matches))
		}
		if len(groups) == 0 {
			return answer(false, s.lines("Nothing matches."))
		}
		for _, group := range groups {
			if err := errors.Join(s.lines(group.heading), s.table(group.rows...), s.lines("")); err != nil {
				return err
			}
		}
		return nil
	})
}

// A matchGroup is a table of the matches of one kind.
type matchGroup struct {
	heading string
	rows    [][]string
}

type matchGroups []matchGroup

func addGroup[T any](groups *matchGroups, noun string, page *api.Page[T], header []string, row func(T) []string) {
	if page == nil || page.Total == nil || len(page.Items) == 0 {
		return
	}
	group := matchGroup{heading: plural(*page.Total, noun), rows: [][]string{header}}
	if page.NextCursor != nil {
		group.heading += fmt.Sprintf(", of which the newest %d", len(page.Items))
	}
	for _, item := range page.Items {
		group.rows = append(group.rows, row(item))
	}
	*groups = append(*groups, group)
}

// addCountFlag adds --count to a command that lists verdicts or deposits.
func addCountFlag(cmd *cobra.Command) *bool {
	count := cmd.Flags().Bool("count", false, "print only the number of matches")
	cmd.MarkFlagsMutuallyExclusive("count", "limit")
	return count
}

func (s *session) showCount(count int64, err error) error {
	if err != nil {
		return err
	}
	return s.show(map[string]int64{"total": count}, []string{countCell(count)})
}

func countCell(count int64) string { return strconv.FormatInt(count, 10) }

func newVerdictsBreakdown() *cobra.Command {
	cmd := &cobra.Command{
		Use: "breakdown", Short: "Count the verdicts that match every filter, by consumer and by the deployer that failed",
		Long: `Count the verdicts that match every filter, by consumer and by the deployer that failed.
CLAIMED counts the rejections in which no signature showed that the receipt was that deployer's.`,
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  verifierd verdicts breakdown --accepted=false --since 2h
  verifierd verdicts breakdown --file prices.pdf`,
	}
	query := addFilterFlags(cmd, filters.Verdicts)
	return remote(cmd, func(s *session, _ []string) error {
		breakdown, err := s.client.Breakdown(s.ctx, query)
		if err != nil {
			return err
		}
		if breakdown.Partial {
			cmd.PrintErrf("Only the newest %d matches were counted.\n", breakdown.Accepted+breakdown.Rejected)
		}
		consumers := [][]string{{"CONSUMER", "ACCEPTED", "REJECTED"}}
		for _, c := range breakdown.Consumers {
			consumers = append(consumers, []string{c.Consumer, countCell(c.Accepted), countCell(c.Rejected)})
		}
		if err := s.show(breakdown, consumers...); err != nil || s.asJSON || len(breakdown.FailedDeployers) == 0 {
			return err
		}
		failures := [][]string{{"FAILED DEPLOYER", "REJECTED", "CLAIMED"}}
		for _, d := range breakdown.FailedDeployers {
			failures = append(failures, []string{d.Deployer, countCell(d.Rejected), countCell(d.Claimed)})
		}
		return errors.Join(s.lines(""), s.table(failures...))
	})
}
