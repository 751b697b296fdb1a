package attestcli

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/digest"
	"github.com/verifierd/verifierd/receipt"
)

// content holds the flags that give an output or a task, in one of three forms.
type content struct {
	file, jsonFile string
	sum            *receipt.Hash
}

// addFlags adds --NAME, --NAME-json and --NAME-sha256, of which exactly one is required.
func (c *content) addFlags(cmd *cobra.Command, name, usage string) {
	flags := cmd.Flags()
	flags.StringVar(&c.file, name, "", usage)
	flags.StringVar(&c.jsonFile, name+"-json", "", "`FILE` with the "+name+" as JSON, of which the RFC 8785 form counts")
	flags.Func(name+"-sha256", "SHA-256 of the "+name+" in `HEX`, instead of --"+name, hashInto(&c.sum))
	cmd.MarkFlagsOneRequired(name, name+"-json", name+"-sha256")
	cmd.MarkFlagsMutuallyExclusive(name, name+"-json", name+"-sha256")
}

// hash returns the plain SHA-256 of the content.
func (c *content) hash() (*receipt.Hash, error) {
	switch {
	case c.file != "":
		sum, err := digest.File(c.file)
		return &sum, err
	case c.jsonFile != "":
		canonical, err := digest.ReadJSON(c.jsonFile)
		return new(receipt.Sum(canonical)), err
	}
	return c.sum, nil
}

func hashInto(target **receipt.Hash) func(string) error {
	return func(text string) error {
		*target = new(receipt.Hash)
		return (*target).UnmarshalText([]byte(text))
	}
}

// checkOneStandardInput fails if more than one of the files is standard input, because the
// second would be read as empty.
func checkOneStandardInput(files ...[]string) error {
	all := slices.Concat(files...)
	if first := slices.Index(all, "-"); first >= 0 && slices.Contains(all[first+1:], "-") {
		return errors.New("only one file can be standard input")
	}
	return nil
}

// printJSON prints a bundle or a delegation as one line of ASCII.
func printJSON(cmd *cobra.Command, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", escapeNonASCII(text))
	return err
}

// escapeNonASCII rewrites JSON as pure ASCII. Its meaning does not change, so the
// signatures stay valid. The result cannot control a terminal, and survives a shell that
// re-encodes redirected output.
func escapeNonASCII(compactJSON []byte) []byte {
	escaped := make([]byte, 0, len(compactJSON))
	for _, unit := range utf16.Encode([]rune(string(compactJSON))) {
		if unit < 0x7F {
			escaped = append(escaped, byte(unit))
		} else {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
