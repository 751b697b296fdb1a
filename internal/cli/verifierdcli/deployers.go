package verifierdcli

import (
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/registry"
)

func newDeployers() *cobra.Command {
	return group("deployers", "Show and change deployers' settings",
		newDeployersList(),
		aboutDeployer(&cobra.Command{Use: "show NAME", Short: "Show one deployer's settings", Example: "  verifierd deployers show acme"},
			func(s *session, name string) (api.Deployer, error) { return s.client.Deployer(s.ctx, name) }),
		newDeployersSet(),
		patchDeployer(&cobra.Command{
			Use: "suspend NAME", Short: "Reject all of a deployer's receipts until it is resumed",
			Example: `  verifierd deployers suspend globex --reason "looking into odd traffic"`,
		}, &api.PatchDeployer{Suspended: new(true)}),
		patchDeployer(&cobra.Command{
			Use: "resume NAME", Short: "Lift a suspension", Example: "  verifierd deployers resume globex",
		}, &api.PatchDeployer{Suspended: new(false)}),
	)
}

var deployerHeader = []string{"DEPLOYER", "REQUIRE CONSENT", "MAY ROOT", "SUSPENDED"}

func deployerRow(d api.Deployer) []string {
	return []string{d.Name, yesNo(d.RequireConsent), yesNo(d.MayRoot), yesNo(d.Suspended)}
}

func newDeployersList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List or search deployers, newest first", Example: "  verifierd deployers list",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	query := addListFlags(cmd, registry.DeployerStatuses)
	return remote(cmd, func(s *session, _ []string) error {
		deployers, err := client.Collect(s.client.FindDeployers(s.ctx, query))
		if err != nil {
			return err
		}
		return showList(s.printer, deployers, deployerHeader, deployerRow)
	})
}

func newDeployersSet() *cobra.Command {
	var patch api.PatchDeployer
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a deployer's settings",
		Long: `Change a deployer's settings. With --require-consent false, any pinned key can attach
under this deployer's receipts without its approval, and verdicts mark those links "waived".

The deployer need not have a key yet. Its settings then hold from its first key on.`,
		Example: `  verifierd deployers set globex --may-root false --reason "only ever a subcontractor"`,
	}
	for name, flag := range map[string]struct {
		target **bool
		usage  string
	}{
		"require-consent": {&patch.RequireConsent, "`true|false`: whether other deployers need its co-signature to extend its receipts"},
		"may-root":        {&patch.MayRoot, "`true|false`: whether it may start a chain"},
	} {
		optionalFlag(cmd, flag.target, name, flag.usage, strconv.ParseBool)
		completeFlag(cmd, name, cobra.FixedCompletions([]string{"true", "false"}, cobra.ShellCompDirectiveNoFileComp))
	}
	cmd.MarkFlagsOneRequired("require-consent", "may-root")
	addReasonFlag(cmd, &patch)
	return aboutDeployer(cmd, func(s *session, name string) (api.Deployer, error) {
		keys, _, err := client.Take(s.client.Keys(s.ctx, name), 1)
		if err != nil {
			return api.Deployer{}, err
		}
		deployer, err := s.client.PatchDeployer(s.ctx, name, patch)
		if err == nil && len(keys) == 0 {
			noteNoKeys(cmd, name)
		}
		return deployer, err
	})
}

// noteNoKeys points out settings that govern nothing yet, as a mistyped name's would.
func noteNoKeys(cmd *cobra.Command, deployer string) {
	_ = printer{out: cmd.ErrOrStderr()}.linef("no key is pinned for %q yet: if you meant a deployer that has keys, check the name", deployer)
}

func addReasonFlag(cmd *cobra.Command, patch *api.PatchDeployer) {
	cmd.Flags().StringVar(&patch.Reason, "reason", "", "the reason, which is recorded in the registry's events")
}

func patchDeployer(cmd *cobra.Command, patch *api.PatchDeployer) *cobra.Command {
	addReasonFlag(cmd, patch)
	return aboutDeployer(cmd, func(s *session, name string) (api.Deployer, error) {
		return s.client.PatchDeployer(s.ctx, name, *patch)
	})
}

// aboutDeployer makes cmd take a deployer's name as its argument, and print the settings
// that act returns.
func aboutDeployer(cmd *cobra.Command, act func(*session, string) (api.Deployer, error)) *cobra.Command {
	cmd.Args = exactly("NAME")
	cmd.ValidArgsFunction = completeArguments(completeDeployers)
	return remote(cmd, func(s *session, args []string) error {
		deployer, err := act(s, args[0])
		if err != nil {
			return err
		}
		header, row := deployerHeader, deployerRow(deployer)
		if deployer.KeySetURL != "" {
			header = slices.Concat(header, []string{"KEY SET"})
			row = append(row, deployer.KeySetURL)
		}
		return s.show(deployer, header, row)
	})
}
