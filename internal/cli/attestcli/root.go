// Package attestcli implements the attest command, which generates keys, signs receipts
// and runs the signing sidecar.
package attestcli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/cli/version"
	"github.com/verifierd/verifierd/internal/textfile"
)

const (
	exitRefused = 1
	exitFailed  = 2
)

// Main runs the command and returns its exit code: 0 on success, 1 if a parent refused
// consent, the service rejected a chain or a health check failed, and 2 for any other
// failure.
func Main() int {
	err := textfile.RefusePrivateKeys(os.Args...)
	if err == nil {
		err = newRoot().Execute()
	}
	if err == nil {
		return 0
	}
	// Several invalid settings are reported together, and an error is printed as one line.
	fmt.Fprintln(os.Stderr, "attest:", textfile.Safe(strings.ReplaceAll(err.Error(), "\n", "; ")))
	if _, rejected := errors.AsType[*client.Rejection](err); rejected || errors.Is(err, attest.ErrRefused) || errors.Is(err, errInvalidParent) || errors.Is(err, errUnhealthy) {
		return exitRefused
	}
	return exitFailed
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "attest",
		Short: "Sign receipts for what your agents release",
		Long: `Sign receipts for what your agents release.

The exit code is 0 on success, 1 if a parent refused its consent or verifierd
rejected a chain, and 2 for any other failure.`,
		Example: `  attest keygen --out acme.key
  attest sign --key acme.key --deployer acme --system planner --output plan.txt > plan.json
  attest serve --key acme.key --deployer acme`,
		SilenceUsage:       true,
		SilenceErrors:      true,
		DisableSuggestions: true, // Suggestions span several lines, and an error is printed as one.
		Version:            version.String(),
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := refuseEmptyFlags(cmd); err != nil {
				return err
			}
			return setting.Attest.Apply(cmd)
		},
	}
	root.SetFlagErrorFunc(setting.FlagError)
	root.AddCommand(newKeygen(), newKeys(), newRevoke(), newSign(), newDelegate(), newAccept(), newServe(), newProxy(), newHealth(), newGrant(), newMCP())
	return root
}

// refuseEmptyFlags fails if a text flag was given an empty value, which usually comes from
// an unset shell variable. For example, --parent "$PARENT" must not silently sign a root.
func refuseEmptyFlags(cmd *cobra.Command) error {
	var err error
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if err == nil && flag.Value.Type() == "string" && flag.Value.String() == "" {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	return err
}
