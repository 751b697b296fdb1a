package verifierdcli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/mcp"
	"github.com/verifierd/verifierd/internal/cli/setting"
)

// errAgentNeedsToken stops mcp from falling back on the local admin token, which would
// show a model every caller's retained content.
var errAgentNeedsToken = errors.New("an agent is never given the local admin token: set VERIFIERD_TOKEN to one of its own for this server, " +
	"from `verifierd tokens create NAME` to verify, or with `--role responder` to investigate")

func newMCP() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mcp", Short: "Offer verification and investigation to an agent, over MCP on standard input and output",
		Long: `Offer the tools verify_output, get_decision_history, replay_decision, search_verdicts and
key_impact. The agent can do what the token can, so it needs one of its own in VERIFIERD_TOKEN:
a consumer's to verify, or a responder's to investigate.`,
		Example: "  VERIFIERD_TOKEN=$(verifierd tokens create assistant) verifierd mcp",
		Args:    setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, token, err := chosenService(cmd)
			if err != nil {
				return err
			}
			if token.IsZero() {
				return errAgentNeedsToken
			}
			c, err := connect(cmd)
			if err != nil {
				return err
			}
			return mcp.NewVerifier(c).Serve(cmd.Context())
		},
	}
	addRemoteFlags(cmd)
	return cmd
}
