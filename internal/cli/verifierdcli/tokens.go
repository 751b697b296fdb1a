package verifierdcli

import (
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/registry"
)

func newTokens() *cobra.Command {
	return group("tokens", "Create and delete API tokens", newTokensCreate(), newTokensList(), newTokensDelete(), newTokensRecover())
}

func newTokensCreate() *cobra.Command {
	var (
		create    api.CreateToken
		expiresIn *time.Duration
		role      = new(api.RoleConsumer)
	)
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a token, and print its secret this once",
		Long: `Create a token. Only its secret goes to standard output, and it is never shown again.

Tokens with the same name are the same caller, and share their replay state. A consumer
verifies, a responder has read-only access, a registrar pins, retires and revokes keys, and
an admin may do everything.`,
		Example: `  verifierd tokens create billing > billing.token
  verifierd tokens create on-call --role responder --expires-in 12h`,
		Args: exactly("NAME"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	setting.Choice(cmd, "role", "its `ROLE` (default consumer)",
		auth.EveryRole, setting.IntoOptional(&role))
	deadlineFlag(cmd, &create.ExpiresAt, "expires-at", "`TIME` at which it stops working (default never)")
	optionalFlag(cmd, &expiresIn, "expires-in", "`DURATION` after which it stops working, such as 720h", time.ParseDuration)
	cmd.MarkFlagsMutuallyExclusive("expires-at", "expires-in")
	return remote(cmd, func(s *session, args []string) error {
		create.Name = args[0]
		create.Role = *role
		if expiresIn != nil {
			create.ExpiresAt = new(time.Now().Add(*expiresIn).UTC())
		}
		// The policies are read first, so that a failure cannot lose the secret.
		policies, err := s.policies()
		if err != nil {
			return err
		}
		token, err := s.client.CreateToken(s.ctx, create)
		if err != nil {
			return err
		}
		notes := printer{out: cmd.ErrOrStderr()}
		if !s.asJSON {
			_ = notes.linef("created %s token %s for %s; its secret is shown only now", token.Role, token.ID, token.Name)
		}
		noteNoPolicy(cmd, policies, token.Name, token.Role)
		return s.show(token, []string{token.Secret})
	})
}

// noteNoPolicy points out a new consumer that no policy applies to.
func noteNoPolicy(cmd *cobra.Command, policies []api.Policy, name string, role api.Role) {
	if role == api.RoleConsumer && len(policiesFor(policies, name)) == 0 {
		_ = printer{out: cmd.ErrOrStderr()}.linef("%s has no policy, so only its own requests limit which pinned deployers it accepts: see `verifierd policies apply --help`", name)
	}
}

func newTokensList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List or search tokens, without their secrets", Example: "  verifierd tokens list",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	query := addListFlags(cmd, registry.TokenStatuses)
	return remote(cmd, func(s *session, _ []string) error {
		tokens, err := client.Collect(s.client.FindTokens(s.ctx, query))
		if err != nil {
			return err
		}
		policies, err := s.policies()
		if err != nil {
			return err
		}
		listed := make([]listedToken, len(tokens))
		for i, token := range tokens {
			listed[i].Token = token
			if slices.Contains(auth.Consumers, token.Role) {
				listed[i].Policies = policiesFor(policies, token.Name)
			}
		}
		return showList(s.printer, listed, []string{"ID", "NAME", "ROLE", "CREATED", "EXPIRES", "POLICIES"}, listedToken.row)
	})
}

// A listedToken is a token with the policies that apply when it verifies.
type listedToken struct {
	api.Token
	Policies appliedPolicies `json:"policies"`
}

func (t listedToken) row() []string {
	policies := "-"
	if t.Role == api.RoleConsumer || len(t.Policies) > 0 {
		policies = t.Policies.String()
	}
	return []string{t.ID.String(), t.Name, string(t.Role), timeCell(&t.CreatedAt), timeCell(t.ExpiresAt), policies}
}

func newTokensDelete() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete ID", Short: "Delete a token, with immediate effect on every replica",
		Example: "  verifierd tokens delete 01a3c5e7-9b2d-7f40-8a61-5c0e2d4b7f93",
		Args:    exactly("ID"), ValidArgsFunction: completeArguments(completeTokenIDs),
	}
	return remote(cmd, func(s *session, args []string) error {
		id, err := uuid.Parse(args[0])
		if err != nil {
			return errors.New("ID must be a token's id, and not its name or secret: `verifierd tokens list` shows them")
		}
		if err := s.client.DeleteToken(s.ctx, id); err != nil {
			return err
		}
		return s.show(map[string]uuid.UUID{"deleted": id}, []string{"deleted token " + id.String()})
	})
}
