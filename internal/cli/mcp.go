package cli

import (
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/mcp"
)

func newMCP() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mcp", Short: "Offer verification and investigation to an agent, over MCP on standard input and output",
		Long: `Offer the tools verify_output, get_decision_history, replay_decision, search_verdicts and
key_impact. The agent can do what the token can, so give it one of its own in VERIFIERD_TOKEN.`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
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
