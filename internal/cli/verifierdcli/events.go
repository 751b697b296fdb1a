package verifierdcli

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/investigate/filters"
)

func newEvents() *cobra.Command {
	var (
		follow bool
		after  *uuid.UUID
	)
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List who changed what in the registry, or follow the changes",
		Long: `List the registry's events, newest first.

With --follow, print them oldest first, one on each line, and then wait for more. That outlasts
a server that is down for a while. After a restore an event may come again, with the same id.`,
		Example: `  verifierd events --action key_revoked --since 7d
  verifierd events --follow --json >> events.ndjson
  verifierd events --follow --json --after "$(tail -n 1 events.ndjson | jq -r .id)" >> events.ndjson`,
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	query := addFilterFlags(cmd, filters.Events)
	limit := addLimitFlag(cmd)
	cmd.Flags().BoolVar(&follow, "follow", false, "print the events oldest first, and wait for more")
	optionalFlag(cmd, &after, "after", "with --follow, start after the event with this `ID`", fromText[uuid.UUID])
	cmd.MarkFlagsMutuallyExclusive("follow", "limit")
	return remote(cmd, func(s *session, _ []string) error {
		switch {
		case follow && after != nil:
			return followEvents(cmd, s, query, *after)
		case follow:
			return followEvents(cmd, s, query, uuid.Nil)
		case after != nil:
			return errors.New("--after needs --follow")
		}
		return showFirst(cmd, s.client.SearchEvents(s.ctx, query), *limit, []string{"AT", "ACTOR", "ACTION", "SUBJECT", "DEPLOYER", "REASON", "CHANGED"}, eventRow)
	})
}

func eventRow(event api.Event) []string {
	var changes []string
	for _, change := range event.Changes {
		changes = append(changes, fmt.Sprintf("%s: %s → %s", change.Field, cmp.Or(string(change.Before), "null"), cmp.Or(string(change.After), "null")))
	}
	changed := strings.Join(changes, ", ")
	return []string{timeCell(&event.At), event.Actor, string(event.Action), event.Subject, textCell(new(event.DeployerName())), textCell(&event.Reason), textCell(&changed)}
}

// followEvents prints events until the command is interrupted, or the service refuses it.
func followEvents(cmd *cobra.Command, s *session, query url.Values, after uuid.UUID) error {
	notes := printer{out: cmd.ErrOrStderr()}
	for event, err := range s.client.FollowEvents(s.ctx, query, after) {
		switch {
		case isLasting(err):
			return err
		case err != nil:
			err = notes.linef("still following, after an error: %v", err)
		case s.asJSON:
			err = s.jsonLine(event)
		default:
			err = s.table(eventRow(event))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isLasting reports whether an error is a refusal that asking again would only repeat.
func isLasting(err error) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	if !ok {
		return false
	}
	switch problem.Status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	}
	return problem.Status < http.StatusInternalServerError
}
