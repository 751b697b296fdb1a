package verifierdcli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/digest"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

// An outputFile is the file that --output or --output-json names.
type outputFile struct{ exact, json *string }

// addFlags defines both flags. usage describes --output.
func (f *outputFile) addFlags(cmd *cobra.Command, usage string) {
	fileFlag(cmd, &f.exact, "output", usage)
	fileFlag(cmd, &f.json, "output-json", "like --output, for a JSON `FILE` whose RFC 8785 form was signed")
	cmd.MarkFlagsMutuallyExclusive("output", "output-json")
}

// path returns the file's path, or nil if neither flag was given.
func (f *outputFile) path() *string { return cmp.Or(f.exact, f.json) }

func (f *outputFile) isStandardInput() bool { return f.path() != nil && *f.path() == "-" }

// open returns the bytes that the leaf should have signed. One of the flags must have
// been given.
func (f *outputFile) open() (io.ReadCloser, error) {
	if f.json == nil {
		return textfile.Open(*f.exact)
	}
	canonical, err := digest.ReadJSON(*f.json)
	if err != nil {
		return nil, fmt.Errorf("--output-json: %w", err)
	}
	return io.NopCloser(bytes.NewReader(canonical)), nil
}

// sum returns the SHA-256 of those bytes, or nil if neither flag was given.
func (f *outputFile) sum() (*receipt.Hash, error) {
	switch {
	case f.exact != nil:
		sum, err := digest.File(*f.exact)
		if err != nil {
			return nil, fmt.Errorf("--output: %w", err)
		}
		return &sum, nil
	case f.json != nil:
		canonical, err := digest.ReadJSON(*f.json)
		if err != nil {
			return nil, fmt.Errorf("--output-json: %w", err)
		}
		return new(receipt.Sum(canonical)), nil
	}
	return nil, nil
}
