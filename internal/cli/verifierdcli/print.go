package verifierdcli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/textfile"
)

// A printer writes a command's result. It escapes control characters, so that untrusted
// text cannot control the terminal.
type printer struct {
	out    io.Writer
	asJSON bool
}

func addJSONFlag(cmd *cobra.Command) { cmd.Flags().Bool("json", false, "print JSON") }

func newPrinter(cmd *cobra.Command) printer {
	asJSON, _ := cmd.Flags().GetBool("json") // false if there is no such flag
	return printer{cmd.OutOrStdout(), asJSON}
}

// linef prints one line.
func (p printer) linef(format string, args ...any) error {
	_, err := fmt.Fprintln(p.out, textfile.Safe(fmt.Sprintf(format, args...)))
	return err
}

// table prints rows in aligned columns.
func (p printer) table(rows ...[]string) error {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(columns, textfile.Safe(cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	_ = columns.Flush() // a Builder does not fail
	for line := range strings.Lines(aligned.String()) {
		if _, err := fmt.Fprintln(p.out, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// json prints a value, indented.
func (p printer) json(value any) error { return p.jsonLine(value, jsontext.WithIndent("  ")) }

// jsonLine prints a value on one line.
func (p printer) jsonLine(value any, options ...json.Options) error {
	text, err := json.Marshal(value, options...)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(p.out, textfile.SafeJSON(text))
	return err
}

// show prints value with --json, and otherwise the rows.
func (p printer) show(value any, rows ...[]string) error {
	if p.asJSON {
		return p.json(value)
	}
	return p.table(rows...)
}

// showList prints items as a JSON list, or as a table with one row for each.
func showList[T any](p printer, items []T, header []string, row func(T) []string) error {
	rows := [][]string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return p.show(items, rows...)
}

// timeCell formats a time in UTC, to the second. It returns a dash for a nil or zero time.
func timeCell(t *time.Time) string {
	if t == nil || t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

// textCell returns the text, or a dash if it is nil or empty.
func textCell(text *string) string {
	if text == nil || *text == "" {
		return "-"
	}
	return *text
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}
