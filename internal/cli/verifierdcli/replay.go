package verifierdcli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

func newReplay() *cobra.Command {
	cmd := &cobra.Command{
		Use: "replay RECEIPT_ID", Short: "Show retained content, and the steps that led to it",
		Long: `Show what an agent saw and said, as far as it was retained. A consumer sees the content
that it supplied. An admin sees everything, and that access is recorded in the registry's events.`,
	}
	var path *string
	fileFlag(cmd, &path, "output", "write the receipt's exact bytes to this new `FILE`, and print only their salt, if they have one")
	return withReceiptIDs(cmd, oneReceipt, func(s *session, ids []receipt.Hash) error {
		replay, err := s.client.Replay(s.ctx, ids[0])
		switch {
		case err != nil:
			return err
		case path != nil:
			if err := writeNewFile(*path, replay.Output); err != nil || replay.OutputSalt == nil {
				return err
			}
			salt := replay.OutputSalt.String()
			return s.show(map[string]string{"output_salt": salt}, []string{salt})
		case s.asJSON:
			return s.json(replay)
		}
		return s.showReplay(&replay)
	})
}

func writeNewFile(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

func (p printer) showReplay(replay *api.Replay) error {
	var lines []string
	for _, step := range replay.Steps {
		lines = append(lines, fmt.Sprintf("%s  %s  %s", step.ReceiptID, agentCell(step.Deployer, step.SystemID), eventCell(step.Event)))
		if step.Event != nil {
			lines = append(lines, eventLines(step.Event)...)
		}
		switch {
		case step.Output != nil:
			lines = append(lines, saltLines(step.OutputSalt)...)
			lines = append(lines, contentLines(*step.Output)...)
		case step.Omitted:
			lines = append(lines, "  (too large to show here: replay this step)")
		default:
			lines = append(lines, "  (no content is retained for this caller)")
		}
	}
	lines = append(lines, replay.ReceiptID.String()+"  this receipt")
	lines = append(lines, saltLines(replay.OutputSalt)...)
	lines = append(lines, contentLines(replay.Output)...)
	if !replay.Valid {
		lines = append(lines, "Its history is not valid: see `verifierd history "+replay.ReceiptID.String()+"`.")
	}
	return p.lines(lines...)
}

func saltLines(salt *receipt.Salt) []string {
	if salt == nil {
		return nil
	}
	return []string{"  salt " + salt.String()}
}

func eventLines(event *receipt.Event) (lines []string) {
	if event.Arguments != nil {
		lines = append(lines, "  arguments "+argumentsCell(event))
	}
	for _, reference := range event.References {
		lines = append(lines, fmt.Sprintf("  used %s %s", reference.SHA256, reference.Label))
	}
	return lines
}

// contentLines puts a bar before each line, so that content cannot imitate a step.
func contentLines(content []byte) (lines []string) {
	if len(content) == 0 || !utf8.Valid(content) {
		return []string{fmt.Sprintf("  (%d bytes that are not text: --output saves a receipt's bytes)", len(content))}
	}
	for line := range strings.Lines(string(content)) {
		lines = append(lines, "  | "+strings.TrimSuffix(line, "\n"))
	}
	return lines
}

func newErase() *cobra.Command {
	cmd := &cobra.Command{
		Use: "erase RECEIPT_ID", Short: "Erase one receipt's retained content, and keep the evidence",
		Long: `Erase the retained content of one receipt; its ancestors keep theirs. A consumer erases
its own copy. An admin erases every copy, and that is recorded in the registry's events.
If there is no such copy, it fails.`,
	}
	return withReceiptIDs(cmd, oneReceipt, func(s *session, ids []receipt.Hash) error {
		if err := s.client.Erase(s.ctx, ids[0]); err != nil {
			return err
		}
		return s.show(map[string]receipt.Hash{"erased": ids[0]}, []string{"erased", ids[0].String()})
	})
}
