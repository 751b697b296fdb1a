package setting

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// Single defines a flag that calls set with its value. It refuses a second, different
// value, because letting the last one win could silently drop an expectation or a file to check.
func Single(cmd *cobra.Command, name, usage string, set func(text string) error) {
	var first *string
	cmd.Flags().Func(name, usage, func(text string) error {
		if first != nil && *first != text {
			return errors.New("was given twice, with different values")
		}
		first = &text
		return set(text)
	})
}

// Choice defines a [Single] flag that accepts only the given words, and lists them in
// the help and in shell completion. It calls set only if the flag is given.
func Choice[T ~string](cmd *cobra.Command, name, usage string, choices []T, set func(T)) {
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	list := strings.Join(words, ", ")
	Single(cmd, name, usage+": "+list, func(word string) error {
		if !slices.Contains(words, word) {
			return fmt.Errorf("must be one of %s", list)
		}
		set(T(word))
		return nil
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// Into returns a setter for [Choice] that stores the word in target.
func Into[T any](target *T) func(T) {
	return func(value T) { *target = value }
}

// IntoOptional returns a setter for [Choice] whose target stays nil unless the flag is given.
func IntoOptional[T any](target **T) func(T) {
	return func(value T) { *target = &value }
}

// Require marks flags that cmd already has as required.
func Require(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}
