package verifierdcli

import (
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/cli/setting"
)

func newBindings() *cobra.Command {
	return group("bindings", "Give the bearers of JWTs a name and a role", newBindingsCreate(), newBindingsList(),
		newDeleteByID("binding", "Delete a binding, with immediate effect on every replica", (*client.Client).DeleteBinding))
}

func newBindingsCreate() *cobra.Command {
	create := api.CreateBinding{Role: api.RoleConsumer}
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Bind an exact issuer, audience and subject to a caller",
		Long: `Bind the JWTs that have an exact issuer, audience and subject to a caller's name and role.

Bindings and tokens with the same name are the same caller, and share their replay state and policies.`,
		Example: `  verifierd bindings create billing --issuer https://kubernetes.default.svc.cluster.local \
    --audience verifierd --subject system:serviceaccount:shop:billing`,
		Args: exactly("NAME"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	claimFlag := func(into *string, name, usage string) {
		setting.Single(cmd, name, usage, func(text string) error {
			*into = text
			return nil
		})
		setting.Require(cmd, name)
	}
	claimFlag(&create.Issuer, "issuer", "the `URL` of a registered issuer")
	claimFlag(&create.Audience, "audience", "a `VALUE` that the aud claim must hold, and that no other service takes")
	claimFlag(&create.Subject, "subject", "the `VALUE` of the sub claim")
	setting.Choice(cmd, "role", "its `ROLE` (default consumer)", auth.EveryRole, setting.Into(&create.Role))
	return remote(cmd, func(s *session, args []string) error {
		create.Name = args[0]
		policies, err := s.policies()
		if err != nil {
			return err
		}
		binding, err := s.client.CreateBinding(s.ctx, create)
		if err != nil {
			return err
		}
		noteNoPolicy(cmd, policies, binding.Name, binding.Role)
		return s.show(binding, bindingHeader, bindingRow(binding))
	})
}

var bindingHeader = []string{"ID", "NAME", "ROLE", "ISSUER", "AUDIENCE", "SUBJECT"}

func bindingRow(binding api.Binding) []string {
	return []string{binding.ID.String(), binding.Name, string(binding.Role), binding.Issuer, binding.Audience, binding.Subject}
}

func newBindingsList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the bindings", Example: "  verifierd bindings list",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, _ []string) error {
		bindings, err := client.Collect(s.client.Bindings(s.ctx))
		if err != nil {
			return err
		}
		return showList(s.printer, bindings, bindingHeader, bindingRow)
	})
}
