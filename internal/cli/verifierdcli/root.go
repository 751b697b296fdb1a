// Package verifierdcli is the verifierd command.
package verifierdcli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/cli/version"
	"github.com/verifierd/verifierd/internal/textfile"
)

// errNo is returned by a command that has printed a rejection or a failed check.
var errNo = errors.New("no")

// Main runs the command, and returns 0 for yes, 1 for a rejection or a failed check, and 2 for anything else.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	err := textfile.RefusePrivateKeys(os.Args...)
	if err == nil {
		err = newRoot().ExecuteContext(ctx)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNo):
		return 1
	default:
		for line := range strings.SplitSeq("verifierd: "+strings.TrimSpace(err.Error()), "\n") {
			fmt.Fprintln(os.Stderr, textfile.Safe(strings.ReplaceAll(line, "\t", "  ")))
		}
		return 2
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:               "verifierd",
		Short:             "Verify that an AI agent's output came through a chain that every parent approved",
		SilenceUsage:      true,
		SilenceErrors:     true,
		Version:           version.String(),
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return setting.Verifierd.Apply(cmd) },
	}
	root.SetFlagErrorFunc(setting.FlagError)
	root.AddCommand(
		newServe(),
		newHealth(),
		newVerify(),
		newInspect(),
		newKeys(),
		newDeployers(),
		newTokens(),
		newLog(),
		newEvidence(),
		newAudit(),
		newMigrate(),
		newBackup(),
		newRestore(),
		newRestored(),
		newConfirmRestore(),
		newVerdicts(),
		newDeposits(),
		newHistory(),
		newDescendants(),
		newReplay(),
		newErase(),
		newCompare(),
		newMCP(),
	)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.RunE = needSubcommand
	}
	return root
}
