package verifierdcli

import (
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
)

func newSessions() *cobra.Command {
	var end api.EndSessions
	cmd := &cobra.Command{
		Use:   "end NAME",
		Short: "Sign a person out of the console, in every browser",
		Long: `End the console sessions of a person who uses single sign-on, with immediate effect on every replica.
Remove their access at the provider first, or they can sign in again.`,
		Example: `  verifierd sessions end sso:alice@example.com --reason "left the company"`,
		Args:    exactly("NAME"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().StringVar(&end.Reason, "reason", "", "the reason, which is recorded in the registry's events")
	return group("sessions", "End people's console sessions", remote(cmd, func(s *session, args []string) error {
		end.Name = args[0]
		if err := s.client.EndSessions(s.ctx, end); err != nil {
			return err
		}
		return s.show(map[string]string{"ended": end.Name}, []string{"ended any sessions of " + end.Name})
	}))
}
