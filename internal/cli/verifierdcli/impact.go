package verifierdcli

import (
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/receipt"
)

func newKeysImpact() *cobra.Command {
	cmd := &cobra.Command{
		Use: "impact KEY_ID", Short: "Summarise the accepts that relied on a key, and their consumers",
		Example: "  verifierd keys impact 3f1c9a7be2d04856 --since 3d",
	}
	query := addFilterFlags(cmd, filters.Times)
	return withKeyID(cmd, func(s *session, id receipt.KeyID) error {
		impact, err := s.client.Impact(s.ctx, id, query)
		switch {
		case err != nil:
			return err
		case s.asJSON:
			return s.json(impact)
		}
		return s.showImpact(&impact, listCommand(cmd, id, query))
	})
}

// showRevoked prints a revoked key and its impact report. It succeeds even if the report
// fails, so that a script does not mistake a completed revocation for a failed one.
func (s *session) showRevoked(cmd *cobra.Command, key api.Key) error {
	if !s.asJSON { // Print the key first, because the report may take a while.
		if err := s.showKey(key, nil); err != nil {
			return err
		}
	}
	var report *api.Impact
	if impact, err := s.client.Impact(s.ctx, key.KeyID, nil); err == nil {
		report = &impact
	} else {
		_ = printer{out: cmd.ErrOrStderr()}.linef("The key is revoked. Only its report failed, so run `verifierd keys impact %s`: %v", key.KeyID, err)
	}
	switch {
	case s.asJSON:
		return s.json(struct {
			api.Key
			Impact *api.Impact `json:"impact"`
		}{key, report})
	case report == nil:
		return nil
	}
	return errors.Join(s.linef(""), s.showImpact(report, listCommand(cmd, key.KeyID, nil)))
}

func (p printer) showImpact(impact *api.Impact, command string) error {
	rows := [][]string{
		{"accepted verdicts", strconv.FormatInt(impact.AcceptedVerdicts, 10)},
		{"first at", timeCell(impact.FirstAt)}, {"last at", timeCell(impact.LastAt)},
	}
	rows = append(rows, nameRows("consumers", impact.Consumers)...)
	rows = append(rows, nameRows("downstream deployers", impact.DownstreamDeployers)...)
	if err := p.table(rows...); err != nil || impact.AcceptedVerdicts == 0 {
		return err
	}
	return errors.Join(p.linef(""), p.linef("To list those verdicts:"), p.linef("  %s", command))
}

// nameRows puts each name in its own row, because a name may contain any separator.
func nameRows(title string, names []string) (rows [][]string) {
	for _, name := range names {
		rows = append(rows, []string{title, name})
		title = ""
	}
	if rows == nil {
		return [][]string{{title, "-"}}
	}
	return rows
}

// listCommand returns the command that lists what the report counts, at the same service.
func listCommand(cmd *cobra.Command, id receipt.KeyID, times url.Values) string {
	command := "verifierd verdicts list --accepted --key-id " + id.String()
	for _, filter := range filters.Times {
		if times.Has(filter.Name) {
			command += " --" + filter.Name + " " + times.Get(filter.Name)
		}
	}
	for _, name := range []string{"url", "data-dir"} {
		if flag := cmd.Flag(name); flag.Changed {
			command += " --" + name + " '" + strings.ReplaceAll(flag.Value.String(), "'", `'\''`) + "'"
		}
	}
	return command + " --format csv"
}
