// Package attestcli is the attest command.
package attestcli

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/textfile"
)

const (
	exitRefused = 1
	exitFailed  = 2
)

// Main runs the command, and returns its exit code.
func Main() int {
	err := textfile.RefusePrivateKeys(os.Args...)
	if err == nil {
		err = newRoot().Execute()
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "attest:", textfile.Safe(err.Error()))
	if _, rejected := errors.AsType[*client.Rejection](err); rejected || errors.Is(err, attest.ErrRefused) || errors.Is(err, errInvalidParent) {
		return exitRefused
	}
	return exitFailed
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "attest",
		Short: "Sign receipts for what your agents release",
		Long: `Sign receipts for what your agents release.

The exit code is 0 on success, 1 if a parent refused its consent or verifierd a
chain, and 2 for anything else.`,
		Example: `  attest keygen --out acme.key
  attest sign --key acme.key --deployer acme --system planner --output plan.txt > plan.json
  attest serve --key acme.key --deployer acme`,
		SilenceUsage:       true,
		SilenceErrors:      true,
		DisableSuggestions: true, // they span lines, and an error is printed as one
		PersistentPreRunE:  func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd) },
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.SetFlagErrorFunc(setting.FlagError)
	root.AddCommand(newKeygen(), newSign(), newServe(), newGrant(), newMCP())
	return root
}

// require marks flags that the caller has just defined.
func require(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}

// choiceFlag defines a flag that takes, and completes to, one of a few words.
func choiceFlag[T ~string](cmd *cobra.Command, target *T, name, usage string, choices ...T) {
	var words []string
	for _, choice := range choices {
		words = append(words, string(choice))
	}
	cmd.Flags().Func(name, usage+": "+strings.Join(words, ", "), func(word string) error {
		if !slices.Contains(words, word) {
			return fmt.Errorf("must be one of %s", strings.Join(words, ", "))
		}
		*target = T(word)
		return nil
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}
