package verifierdcli

import (
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/cli/setting"
)

func newRecalls() *cobra.Command {
	cmd := &cobra.Command{
		Use: "recalls", Short: "List the accepts that rested on a key which has since been revoked",
		Long: `List the recalled accepts, oldest revocation first. A consumer's token sees only its own.

With --json, each line is one item of GET /recalls. Pass the last one's cursor as --cursor
to get only what has been recalled since.`,
		Example: "  verifierd recalls\n  verifierd recalls --json --cursor \"$(tail -n 1 recalls.ndjson | jq -r .cursor)\" >> recalls.ndjson",
		Args:    setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	cursor := cmd.Flags().String("cursor", "", "continue after the item that has this `CURSOR`")
	return remote(cmd, func(s *session, _ []string) error {
		found := false
		for recall, err := range s.client.Recalls(s.ctx, *cursor) {
			if err != nil {
				return err
			}
			if err := s.showRecall(&recall); err != nil {
				return err
			}
			found = true
		}
		if !found && !s.asJSON {
			return s.linef("no verdict has been recalled")
		}
		return nil
	})
}

func (p printer) showRecall(recall *api.Recall) error {
	if p.asJSON {
		return p.jsonLine(recall)
	}
	rows := [][]string{{"consumer", recall.Consumer}, {"recalled", describeRevocation(&recall.Revocation)}}
	var ids []string
	for _, id := range recall.VerdictIDs {
		ids = append(ids, id.String())
	}
	return p.table(append(rows, nameRows("verdicts", ids)...)...)
}

func describeRevocation(revocation *api.Revocation) string {
	how := " was revoked at "
	if revocation.SelfRevoked {
		how = " was revoked by its holder at "
	}
	return "key " + revocation.KeyID.String() + " of " + revocation.Deployer + how + timeCell(&revocation.RevokedAt) + ": " + revocation.Reason
}
