package verifierdcli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/cli/digest"
	"github.com/verifierd/verifierd/receipt"
)

func newCompare() *cobra.Command {
	cmd := &cobra.Command{
		Use: "compare ID OTHER_ID", Short: "Show the steps in which two runs differ",
		Long: `Compare the traces of two runs, including the steps of every agent. Name each run by the
id of a verdict, which may be a rejection, of a request, or of its last receipt.

Salted hashes differ even for equal bytes, so compare cannot tell whether such steps differ.
Give --output and --output-salt once for each of them, in both traces, to have them compared.

The exit code is 0 if the traces are the same, and 1 if they differ or it cannot tell.`,
		Args: exactly("ID", "OTHER_ID"), ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  verifierd compare "$left" "$right" --output a.txt --output-salt "$a" --output b.txt --output-salt "$b"`,
	}
	paths := cmd.Flags().StringArray("output", nil, "`FILE` with the bytes of a salted step; only their digest is sent")
	salts := cmd.Flags().StringArray("output-salt", nil, "the salt in `HEX` of each --output, in the same order")
	return remote(cmd, func(s *session, ids []string) error {
		salted, err := readSaltedOutputs(*paths, *salts)
		if err != nil {
			return err
		}
		comparison, err := s.client.CompareRuns(s.ctx, ids[0], ids[1], salted...)
		if err != nil {
			return err
		}
		return answer(comparison.Identical(), s.showComparison(&comparison))
	})
}

func readSaltedOutputs(paths, salts []string) ([]api.SaltedOutput, error) {
	if len(paths) != len(salts) {
		return nil, errors.New("give one --output-salt for each --output")
	}
	var salted []api.SaltedOutput
	for i, path := range paths {
		salt, err := fromText[receipt.Salt](salts[i])
		if err != nil {
			return nil, fmt.Errorf("--output-salt %w", err)
		}
		sum, err := digest.File(path)
		if err != nil {
			return nil, fmt.Errorf("--output: %w", err)
		}
		salted = append(salted, api.SaltedOutput{OutputSHA256: sum, OutputSalt: salt})
	}
	return salted, nil
}

func (p printer) showComparison(comparison *api.Comparison) error {
	if p.asJSON {
		return p.json(comparison)
	}
	var rows [][]string
	for _, step := range comparison.Steps {
		add := func(title string, aspect api.Aspect) {
			left, right := stepCell(step.Left, aspect), stepCell(step.Right, aspect)
			if aspect == api.AspectArguments {
				for _, argument := range step.Arguments {
					left += excerptCell(argument.Name, argument.Left)
					right += excerptCell(argument.Name, argument.Right)
				}
			}
			rows = append(rows, []string{title, "<", left}, []string{"", ">", right})
		}
		for _, aspect := range step.Differs {
			add(string(aspect), aspect)
		}
		for _, aspect := range step.CannotTell {
			add("cannot tell: "+string(aspect), aspect)
		}
	}
	if err := p.table(rows...); err != nil {
		return err
	}
	return p.lines(comparisonSummary(comparison)...)
}

func comparisonSummary(comparison *api.Comparison) []string {
	differing, unknown := comparison.Counts()
	lines := []string{fmt.Sprintf("steps that differ: %d; that are the same: %d", differing, comparison.Same)}
	if unknown > 0 {
		lines[0] += fmt.Sprintf("; of which compare CANNOT TELL: %d", unknown)
		lines = append(lines, "Salted hashes differ even for equal bytes. For an input or a result, give --output and --output-salt for each side.")
	}
	if !comparison.Complete {
		lines = append(lines, "Some receipts of these traces are not stored, so compare CANNOT TELL whether those differ.")
	}
	for _, run := range []api.Run{comparison.Left, comparison.Right} {
		if run.OlderVerdicts {
			lines = append(lines, fmt.Sprintf("A request has several verdicts, and the newest was compared: %s.", run.VerdictID))
		}
		if run.Reason != "" {
			lines = append(lines, fmt.Sprintf("Verdict %s was rejected as %s, so its steps are only claims.", run.VerdictID, run.Reason))
		}
	}
	if !comparison.Valid && comparison.Left.Reason == "" && comparison.Right.Reason == "" {
		lines = append(lines, "At least one of the two histories is not valid: see `verifierd history`.")
	}
	return lines
}

func stepCell(step *api.TraceStep, aspect api.Aspect) string {
	if step == nil {
		return "-"
	}
	kind := "plain receipt"
	if step.Event != nil {
		kind = strings.TrimSpace(string(step.Event.Type) + " " + step.Tool)
	}
	return fmt.Sprintf("%s, step %d, %s", agentCell(step.Deployer, step.SystemID), step.Index, kind) + aspectCell(step, aspect)
}

func aspectCell(step *api.TraceStep, aspect api.Aspect) string {
	var parts []string
	event := cmp.Or(step.Event, new(receipt.Event))
	switch aspect {
	case api.AspectTool:
		parts = []string{event.Tool.Endpoint, event.Tool.Scope}
	case api.AspectVersion:
		parts = []string{event.Tool.Version}
	case api.AspectHashedArguments:
		parts = []string{"hashed"}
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

func excerptCell(name string, excerpt *api.Excerpt) string {
	if excerpt == nil {
		return fmt.Sprintf(", no %q", name)
	}
	return fmt.Sprintf(", %q:%s%s%s", name, excerpt.Before, excerpt.Differing, excerpt.After)
}

func argumentsCell(call *receipt.Event) string {
	arguments := call.Arguments.Clone()
	if arguments.Compact() != nil {
		return "hashed"
	}
	return string(arguments)
}
