// Package setting holds the flag and environment handling that verifierd and attest share.
// Its errors never repeat a value, because any setting may be given a secret by mistake,
// and errors end up in logs. For a setting that names a file, see textfile.ReadSetting.
package setting

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/verifierd/verifierd/internal/textfile"
)

// Credential returns the token in an environment variable, as [textfile.ParseToken] reads
// it, or "" if the variable is unset. A variable that is set but blank is an error.
func Credential(variable string) (string, error) {
	value, err := NonBlank(variable)
	if value == "" {
		return "", err
	}
	token, err := textfile.ParseToken(value)
	if err != nil {
		return "", fmt.Errorf("%s: %w", variable, err)
	}
	return token, nil
}

// NonBlank returns the trimmed value of an environment variable, or "" if it is unset.
// A variable that is set but blank is an error. It is usually a secret that failed to load,
// and falling back on another credential would change who the caller is.
func NonBlank(variable string) (string, error) {
	value, isSet := os.LookupEnv(variable)
	value = strings.TrimSpace(value)
	if isSet && value == "" {
		return "", fmt.Errorf("%s is set but empty: give it a value, or unset it", variable)
	}
	return value, nil
}

// FlagError rewrites the errors in which pflag quotes a value. Pass it to
// [cobra.Command.SetFlagErrorFunc].
func FlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		err = invalidValue("--"+invalid.GetFlag().Name, invalid.GetFlag(), invalid.GetValue(), invalid.Unwrap())
	} else if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		err = fmt.Errorf("unknown flag: -%s; a long flag starts with two dashes", unknown.GetSpecifiedName())
	} else if _, ok := errors.AsType[*pflag.InvalidSyntaxError](err); ok {
		err = errors.New("bad flag syntax: write --name or --name=value")
	}
	return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
}

// NoArgs is [cobra.NoArgs], except that it does not quote the stray argument,
// which is often the value of a mistyped flag.
func NoArgs(cmd *cobra.Command, arguments []string) error {
	if len(arguments) > 0 {
		return fmt.Errorf("%s takes only flags, and was given an argument that belongs to none", cmd.CommandPath())
	}
	return nil
}

// invalidValue describes a value that a flag refused, without quoting it. The standard
// parsers quote all or part of their input, so their errors are replaced. Our own parsers
// say what they expect, so their errors are kept.
func invalidValue(name string, flag *pflag.Flag, value string, cause error) error {
	switch flag.Value.Type() {
	case "bool":
		return fmt.Errorf("%s must be true or false", name)
	case "duration":
		return fmt.Errorf("%s must be a duration, such as 90s, 15m or 24h", name)
	case "int", "int32", "int64", "uint", "uint32", "uint64", "float64":
		if number, ok := errors.AsType[*strconv.NumError](cause); ok {
			return fmt.Errorf("%s must be a number of type %s: %w", name, flag.Value.Type(), number.Err)
		}
	}
	return fmt.Errorf("%s: %s", name, strings.ReplaceAll(cause.Error(), strconv.Quote(value), "the value"))
}
