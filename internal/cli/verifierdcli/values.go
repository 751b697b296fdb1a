package verifierdcli

import (
	"encoding"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

// optionalFlag defines a [setting.Single] flag whose target stays nil unless the flag is
// given. An empty value, as from an unset shell variable, is therefore never mistaken for
// no value.
func optionalFlag[T any](cmd *cobra.Command, target **T, name, usage string, parse func(string) (T, error)) {
	setting.Single(cmd, name, usage, func(text string) error {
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

// instantFlag defines a flag for a time, in which 2h means two hours ago.
func instantFlag(cmd *cobra.Command, target **time.Time, name, usage string) {
	optionalFlag(cmd, target, name, usage, func(text string) (time.Time, error) { return filters.ParseTime(text, time.Now()) })
}

// deadlineFlag defines a flag for a time, in which 2h means two hours from now.
func deadlineFlag(cmd *cobra.Command, target **time.Time, name, usage string) {
	optionalFlag(cmd, target, name, usage, func(text string) (time.Time, error) { return filters.ParseDeadline(text, time.Now()) })
}

// fromText parses a value that has a text form, such as a key id, a digest or a UUID.
func fromText[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](text string) (value T, err error) {
	err = P(&value).UnmarshalText([]byte(text))
	return value, err
}

// readJSONFile decodes a JSON file in any encoding that textfile.Read accepts. It refuses
// unknown members.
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
