package verifierdcli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/receipt"
)

func newVerdicts() *cobra.Command {
	return group("verdicts", "Search and export recorded verdicts",
		newVerdictsList(),
		newVerdictsShow(),
		newVerdictsEvidence(),
		newVerdictsConsumers(),
		newVerdictsBreakdown(),
	)
}

func newVerdictsList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List or export the verdicts that match every filter, newest first",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  verifierd verdicts list --accepted=false --since 2h
  verifierd verdicts list --accepted --key-id 3f1c9a7be2d04856 --format csv > affected.csv`,
	}
	query := addFilterFlags(cmd, filters.Verdicts)
	limit := addLimitFlag(cmd)
	count := addCountFlag(cmd)
	var format *api.Format
	setting.Choice(cmd, "format", "export every match in this `FORMAT`",
		[]api.Format{api.FormatCSV, api.FormatNDJSON}, setting.IntoOptional(&format))
	remote(cmd, func(s *session, _ []string) error {
		if format != nil {
			return s.export(query, *format)
		}
		if *count {
			return s.showCount(s.client.CountVerdicts(s.ctx, query))
		}
		return showFirst(cmd, s.client.Verdicts(s.ctx, query), *limit, verdictHeader, verdictRow)
	})
	cmd.MarkFlagsMutuallyExclusive("format", "count")
	cmd.MarkFlagsMutuallyExclusive("format", "limit")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return cmd
}

var verdictHeader = []string{"VERDICT", "DECIDED AT", "CONSUMER", "RESULT", "LEAF", "FAILED AT"}

func verdictRow(v api.Verdict) []string {
	result, leaf, failed := "accepted", "?", cmp.Or(v.FailedDeployer, "-")
	if !v.Accepted {
		result = "rejected: " + string(v.Reason)
	}
	if len(v.Chain) > 0 {
		link := v.Chain[len(v.Chain)-1]
		leaf = agentCell(link.Deployer, link.SystemID)
	}
	if v.FailedDeployerClaimed {
		failed += " (claimed)"
	}
	return []string{v.ID.String(), timeCell(&v.DecidedAt), v.Consumer, result, leaf, failed}
}

func agentCell(deployer, system string) string {
	return cmp.Or(deployer, "?") + " / " + cmp.Or(system, "?")
}

func newVerdictsShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show VERDICT_ID", Short: "Show one verdict, and with --json its receipts",
		Long: "Show a recorded verdict. The exit code is 1 if it was a rejection.",
		Args: exactly("VERDICT_ID"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, args []string) error {
		id, err := verdictID(args[0])
		if err != nil {
			return err
		}
		stored, err := s.client.Verdict(s.ctx, id)
		if err != nil {
			return err
		}
		return answer(stored.Accepted, s.showVerdict(&stored))
	})
}

func verdictID(text string) (uuid.UUID, error) {
	id, err := fromText[uuid.UUID](text)
	if err != nil {
		return id, errors.New("VERDICT_ID must be a UUID: `verifierd verdicts list` shows them")
	}
	return id, nil
}

// answer returns the error from printing a result if there is one, and otherwise errNo if
// the result was negative.
func answer(yes bool, err error) error {
	if err == nil && !yes {
		return errNo
	}
	return err
}

func (p printer) showVerdict(stored *api.StoredVerdict) error {
	if p.asJSON {
		return p.json(stored)
	}
	f := finding{Report: stored.Report(), verdict: &stored.Verdict}
	rows := [][]string{{"decided at", stored.DecidedAt.Format(time.RFC3339Nano)}}
	if links := stored.Chain; len(links) > 0 && links[len(links)-1].ReceiptID != (receipt.Hash{}) {
		rows = append(rows, []string{"leaf receipt", links[len(links)-1].ReceiptID.String()})
	}
	for _, revocation := range stored.Recalled {
		rows = append(rows, []string{"RECALLED", describeRevocation(&revocation)})
	}
	return errors.Join(p.linef("%s", f.headline()), p.drawReport(f.Report, stored.AuxiliaryChains), p.linef("%s", f.footer()), p.table(rows...))
}

// A consumerTally counts one consumer's accepts.
type consumerTally struct {
	Consumer         string    `json:"consumer"`
	AcceptedVerdicts int       `json:"accepted_verdicts"`
	FirstAt          time.Time `json:"first_at"`
	LastAt           time.Time `json:"last_at"`
}

func newVerdictsConsumers() *cobra.Command {
	cmd := &cobra.Command{
		Use: "consumers", Short: "List the consumers that got an accept that matches every filter",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  verifierd verdicts consumers --file prices.pdf --since 3d`,
	}
	query := addFilterFlags(cmd, filters.Deposits)
	return remote(cmd, func(s *session, _ []string) error {
		query.Set(filters.Accepted, "true")
		query.Set("limit", strconv.Itoa(api.MaxPageSize))
		tallies := map[string]*consumerTally{}
		for v, err := range s.client.Verdicts(s.ctx, query) {
			if err != nil {
				return err
			}
			if tallies[v.Consumer] == nil {
				tallies[v.Consumer] = &consumerTally{Consumer: v.Consumer, LastAt: v.DecidedAt}
			}
			tallies[v.Consumer].AcceptedVerdicts++
			tallies[v.Consumer].FirstAt = v.DecidedAt
		}
		sorted := slices.SortedFunc(maps.Values(tallies), func(a, b *consumerTally) int { return cmp.Compare(a.Consumer, b.Consumer) })
		return showList(s.printer, sorted, []string{"CONSUMER", "ACCEPTS", "FIRST", "LAST"}, func(t *consumerTally) []string {
			return []string{t.Consumer, strconv.Itoa(t.AcceptedVerdicts), timeCell(&t.FirstAt), timeCell(&t.LastAt)}
		})
	})
}

func newDeposits() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the deposits that match every filter, newest first",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  verifierd deposits list --deployer acme --since 2027-01-02",
	}
	query := addFilterFlags(cmd, filters.Deposits)
	limit := addLimitFlag(cmd)
	count := addCountFlag(cmd)
	return group("deposits", "Search bundles that were stored as evidence without being spent", remote(cmd, func(s *session, _ []string) error {
		if *count {
			return s.showCount(s.client.CountDeposits(s.ctx, query))
		}
		return showFirst(cmd, s.client.Deposits(s.ctx, query), *limit, depositHeader, depositRow)
	}))
}

var depositHeader = []string{"DEPOSITED AT", "DEPOSITOR", "RECEIPTS", "LEAF RECEIPT"}

func depositRow(d api.Deposit) []string {
	leaf := "?"
	if count := len(d.ReceiptIDs); count > 0 {
		leaf = fmt.Sprint(d.ReceiptIDs[count-1])
	}
	return []string{timeCell(&d.DepositedAt), d.Depositor, strconv.Itoa(len(d.ReceiptIDs)), leaf}
}
