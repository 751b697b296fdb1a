package verifierdcli

import (
	"encoding"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

// optionalFlag leaves target nil unless the flag is given, so that an empty
// value, as from an unset shell variable, never passes for no value. It refuses
// a second, different value, which would silently drop a demand or a file to check.
func optionalFlag[T any](cmd *cobra.Command, target **T, name, usage string, parse func(string) (T, error)) {
	var first *string
	cmd.Flags().Func(name, usage, func(text string) error {
		if first != nil && *first != text {
			return errors.New("was given twice, with different values")
		}
		first = &text
		value, err := parse(text)
		*target = &value
		return err
	})
}

func nameFlag(cmd *cobra.Command, target **string, name, usage string) {
	optionalFlag(cmd, target, name, usage, func(text string) (string, error) { return text, receipt.CheckName(text) })
}

func fileFlag(cmd *cobra.Command, target **string, name, usage string) {
	optionalFlag(cmd, target, name, usage, func(path string) (string, error) { return path, nil })
}

func saltFlag(cmd *cobra.Command, target **receipt.Salt) {
	optionalFlag(cmd, target, "output-salt", "the salt in `HEX` that came beside the bundle, if the leaf is salted", fromText[receipt.Salt])
}

func instantFlag(cmd *cobra.Command, target **time.Time, name, usage string) {
	optionalFlag(cmd, target, name, usage, receipt.ParseTime)
}

// wordFlag takes, and completes to, one of a few words.
func wordFlag[T ~string](cmd *cobra.Command, target **T, name, usage string, choices ...T) {
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	optionalFlag(cmd, target, name, fmt.Sprintf("%s, one of %s", usage, words), func(word string) (T, error) {
		if !slices.Contains(words, word) {
			return "", fmt.Errorf("must be one of %s", words)
		}
		return T(word), nil
	})
	completeFlag(cmd, name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

// fromText reads a key id, a digest or a UUID.
func fromText[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](text string) (value T, err error) {
	err = P(&value).UnmarshalText([]byte(text))
	return value, err
}

// readJSONFile reads a file as people save it, and refuses members that it does not know.
func readJSONFile(path string, into any) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	if err := strictjson.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
