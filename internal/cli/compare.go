package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

func newCompare() *cobra.Command {
	cmd := &cobra.Command{
		Use: "compare RECEIPT_ID OTHER_ID", Short: "Show the steps in which two traces differ",
		Long: "Set side by side the traces that end at two receipts. The exit code is 1 if they differ.",
	}
	return withReceiptIDs(cmd, []string{"RECEIPT_ID", "OTHER_ID"}, func(s *session, ids []receipt.Hash) error {
		comparison, err := s.client.Compare(s.ctx, ids[0], ids[1])
		if err != nil {
			return err
		}
		return answer(len(comparison.Steps) == 0, s.showComparison(&comparison))
	})
}

func (p printer) showComparison(comparison *api.Comparison) error {
	if p.asJSON {
		return p.json(comparison)
	}
	var rows [][]string
	for _, step := range comparison.Steps {
		for _, aspect := range step.Differs {
			rows = append(rows, []string{string(aspect), "<", stepCell(step.Left, aspect)}, []string{"", ">", stepCell(step.Right, aspect)})
		}
	}
	err := errors.Join(p.table(rows...), p.linef("steps that differ: %d; that are the same: %d", len(comparison.Steps), comparison.Same))
	if !comparison.Valid {
		err = errors.Join(err, p.linef("At least one of the two histories is not valid: see `verifierd history`."))
	}
	return err
}

func stepCell(step *api.TraceStep, aspect api.Aspect) string {
	if step == nil {
		return "-"
	}
	return strings.TrimSpace(fmt.Sprintf("step %d, %s %s", step.Index, step.Event.Type, step.Tool)) + aspectCell(step, aspect)
}

func aspectCell(step *api.TraceStep, aspect api.Aspect) string {
	var parts []string
	switch event := step.Event; aspect {
	case api.AspectTool:
		parts = []string{event.Tool.Endpoint, event.Tool.Scope}
	case api.AspectVersion:
		parts = []string{event.Tool.Version}
	case api.AspectArguments:
		parts = []string{argumentsCell(event)}
	case api.AspectHashedArguments:
		parts = []string{"hashed; if salted, the arguments may yet be equal"}
	case api.AspectPolicy:
		parts = []string{event.Policy.ID, event.Policy.Version, string(event.Policy.Decision), event.Policy.Rule, event.Policy.Consent}
	case api.AspectResult, api.AspectInput, api.AspectOutput:
		if event.Status != nil {
			parts = []string{fmt.Sprintf("status %d,", *event.Status)}
		}
		parts = append(parts, "receipt", step.ReceiptID.String())
	case api.AspectReferences:
		for _, reference := range event.References {
			parts = append(parts, reference.SHA256.String(), reference.Label)
		}
	}
	if text := strings.TrimSpace(strings.Join(parts, " ")); text != "" {
		return ": " + text
	}
	return ""
}

func argumentsCell(call *receipt.Event) string {
	arguments := call.Arguments.Clone()
	if arguments.Compact() != nil {
		return "hashed"
	}
	return string(arguments)
}
