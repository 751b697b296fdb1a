package verifierdcli

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// withReceiptIDs makes cmd a command that calls the service, and takes one receipt id for
// each name.
func withReceiptIDs(cmd *cobra.Command, names []string, run func(*session, []receipt.Hash) error) *cobra.Command {
	cmd.Args = exactly(names...)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	return remote(cmd, func(s *session, args []string) (err error) {
		ids := make([]receipt.Hash, len(args))
		for i, arg := range args {
			ids[i], err = fromText[receipt.Hash](arg)
			if err != nil {
				return fmt.Errorf("%s %w: `verifierd verdicts show` gives a verdict's leaf receipt", names[i], err)
			}
		}
		return run(s, ids)
	})
}

var oneReceipt = []string{"RECEIPT_ID"}

func newHistory() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history RECEIPT_ID", Short: "Show a receipt and its ancestors, each checked again",
		Long: `Show a receipt and its ancestors, checked against the keys as they are now. Expiry
does not count. The exit code is 0 only if the root is reached and every receipt passes.
No output is checked; use "inspect --output" for that.`,
	}
	limit := addLimitFlag(cmd)
	return withReceiptIDs(cmd, oneReceipt, func(s *session, ids []receipt.Hash) error {
		history, err := s.client.History(s.ctx, ids[0], min(*limit, api.MaxHistoryDepth))
		if err != nil {
			return err
		}
		return answer(history.Valid, s.showHistory(&history))
	})
}

func (p printer) showHistory(history *api.History) error {
	if p.asJSON {
		return p.json(struct {
			*api.History
			OutputChecked bool `json:"output_checked"`
		}{History: history})
	}
	rows := [][]string{{"DEPTH", "RECEIPT", "AGENT", "STEP", "KEY", "CHECK"}}
	var notes []string
	for _, item := range history.Items {
		r := item.Receipt
		check := "holds"
		if r == nil {
			rows = append(rows, []string{"?", item.ReceiptID.String(), "?", "?", "?", "not found"})
			continue
		}
		if item.Reason != "" {
			check = string(item.Reason)
			notes = append(notes, fmt.Sprintf("at depth %d, %s", r.AncestryDepth, item.Detail))
		}
		if item.Reason != "" && item.Intact {
			check += ", else intact"
		}
		rows = append(rows, []string{strconv.Itoa(r.AncestryDepth), r.ID.String(), agentCell(r.Deployer, r.SystemID), eventCell(r.Event), r.KeyID.String(), check})
	}
	if history.Note != nil {
		notes = append(notes, *history.Note)
	}
	err := p.table(rows...)
	if history.Valid {
		return errors.Join(err, p.linef("valid receipts, but %s: the root was reached, and every receipt passes its checks", outputNotChecked))
	}
	err = errors.Join(err, p.linef("not valid:"))
	for _, note := range notes {
		err = errors.Join(err, p.linef("  %s", note))
	}
	return err
}

func eventCell(event *receipt.Event) string {
	switch {
	case event == nil:
		return "-"
	case event.Type == receipt.EventToolCall:
		return fmt.Sprintf("%s %s %s (%s)", event.Type, event.Tool.Name, event.Tool.Version, event.Policy.Decision)
	case event.Status != nil:
		return fmt.Sprintf("%s %d", event.Type, *event.Status)
	}
	return string(event.Type)
}

func newDescendants() *cobra.Command {
	cmd := &cobra.Command{Use: "descendants RECEIPT_ID", Short: "List the receipts that derive from a receipt, newest first"}
	limit := addLimitFlag(cmd)
	return withReceiptIDs(cmd, oneReceipt, func(s *session, ids []receipt.Hash) error {
		header := []string{"FIRST SEEN", "RECEIPT", "AGENT", "STEP"}
		return showFirst(cmd, s.client.Descendants(s.ctx, ids[0]), *limit, header, func(d api.StoredReceipt) []string {
			return []string{timeCell(&d.FirstSeenAt), d.ReceiptID.String(), agentCell(d.Receipt.Deployer, d.Receipt.SystemID), eventCell(d.Receipt.Event)}
		})
	})
}
