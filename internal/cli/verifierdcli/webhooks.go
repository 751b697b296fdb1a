package verifierdcli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
)

func newWebhooks() *cobra.Command {
	return group("webhooks", "Send recalls, alerts and registry changes to your own services",
		newWebhooksCreate(), newWebhooksList(), newWebhooksDelete(), newWebhooksDeliveries(), newWebhooksResend())
}

var completeWebhookIDs = completeFrom((*client.Client).Webhooks, func(webhook api.Webhook) (string, string) { return webhook.ID.String(), webhook.URL })

func newWebhooksCreate() *cobra.Command {
	var create api.CreateWebhook
	cmd := &cobra.Command{
		Use: "create URL", Short: "Create a webhook, and print its secret this once",
		Long: fmt.Sprintf(`Create a webhook. Only its secret goes to standard output, and it is never shown again.
The URL must be https, or http on loopback.

Any webhook can have these events:
  %s
One without --consumer can also have these:
  %s`, eventsCell(api.ConsumerWebhookEvents()), eventsCell(api.WebhookEvents()[len(api.ConsumerWebhookEvents()):])),
		Example: `  verifierd webhooks create https://billing.example.com/recalls --consumer billing --event verdicts.recalled > billing.secret
  verifierd webhooks create https://alerts.example.com/verifierd --event key.revoked,verdicts.stopped`,
		Args: exactly("URL"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	events := cmd.Flags().StringSlice("event", nil, "an `EVENT` to send; repeat it, or separate several with commas")
	setting.Require(cmd, "event")
	completeFlag(cmd, "event", cobra.FixedCompletions(strings.Split(eventsCell(api.WebhookEvents()), ","), cobra.ShellCompDirectiveNoFileComp))
	nameFlag(cmd, &create.Consumer, "consumer", "send only what concerns the consumer with this `NAME` (default every consumer)")
	return remote(cmd, func(s *session, args []string) error {
		create.URL = args[0]
		for _, event := range *events {
			create.Events = append(create.Events, api.WebhookEvent(strings.TrimSpace(event)))
		}
		// The tokens are read first, so that a failure cannot lose the secret.
		tokens, err := client.Collect(s.client.Tokens(s.ctx))
		if err != nil {
			return err
		}
		webhook, err := s.client.CreateWebhook(s.ctx, create)
		if err != nil {
			return err
		}
		notes := printer{out: cmd.ErrOrStderr()}
		if !s.asJSON {
			_ = notes.linef("created webhook %s; its secret is shown only now", webhook.ID)
		}
		if name := create.Consumer; name != nil && !slices.ContainsFunc(tokens, func(token api.Token) bool { return token.Name == *name }) {
			_ = notes.linef("no token has the name %s: check that your consumer verifies under exactly that name", *name)
		}
		return s.show(webhook, []string{webhook.Secret})
	})
}

func eventsCell(events []api.WebhookEvent) string {
	names := make([]string, len(events))
	for i, event := range events {
		names[i] = string(event)
	}
	return strings.Join(names, ",")
}

func newWebhooksList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List webhooks, without their secrets", Example: "  verifierd webhooks list",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, _ []string) error {
		webhooks, err := client.Collect(s.client.Webhooks(s.ctx))
		if err != nil {
			return err
		}
		return showList(s.printer, webhooks, []string{"ID", "URL", "CONSUMER", "EVENTS"}, func(webhook api.Webhook) []string {
			return []string{webhook.ID.String(), webhook.URL, textCell(webhook.Consumer), eventsCell(webhook.Events)}
		})
	})
}

// withWebhookID is remote for a command whose first argument is a webhook's id.
func withWebhookID(cmd *cobra.Command, run func(s *session, id uuid.UUID, rest []string) error) *cobra.Command {
	cmd.ValidArgsFunction = completeArguments(completeWebhookIDs)
	return remote(cmd, func(s *session, args []string) error {
		id, err := uuid.Parse(args[0])
		if err != nil {
			return errors.New("ID must be a webhook's id: `verifierd webhooks list` shows them")
		}
		return run(s, id, args[1:])
	})
}

func newWebhooksDelete() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete ID", Short: "Delete a webhook, and send none of its pending deliveries",
		Example: "  verifierd webhooks delete 01a3c5e7-9b2d-4f40-8a61-5c0e2d4b7f93", Args: exactly("ID"),
	}
	return withWebhookID(cmd, func(s *session, id uuid.UUID, _ []string) error {
		if err := s.client.DeleteWebhook(s.ctx, id); err != nil {
			return err
		}
		return s.show(map[string]uuid.UUID{"deleted": id}, []string{"deleted webhook " + id.String()})
	})
}

func newWebhooksDeliveries() *cobra.Command {
	cmd := &cobra.Command{
		Use: "deliveries ID", Short: "List a webhook's deliveries, newest first",
		Example: "  verifierd webhooks deliveries 01a3c5e7-9b2d-4f40-8a61-5c0e2d4b7f93 --state pending", Args: exactly("ID"),
	}
	var state api.DeliveryState
	setting.Choice(cmd, "state", "list only those in this `STATE`", api.DeliveryStates(), setting.Into(&state))
	limit := addLimitFlag(cmd)
	return withWebhookID(cmd, func(s *session, id uuid.UUID, _ []string) error {
		header := []string{"DELIVERY", "CREATED", "EVENT", "STATE", "ATTEMPTS", "NEXT ATTEMPT", "LAST ERROR"}
		return showFirst(cmd, s.client.Deliveries(s.ctx, id, state), *limit, header, func(d api.Delivery) []string {
			return []string{
				d.ID.String(), timeCell(&d.CreatedAt), string(d.Type), string(d.State), strconv.Itoa(d.Attempts), timeCell(d.NextAttemptAt), cmp.Or(d.LastError, "-"),
			}
		})
	})
}

func newWebhooksResend() *cobra.Command {
	cmd := &cobra.Command{
		Use: "resend ID [DELIVERY_ID]", Short: "Send a delivery again now, or all that have not been delivered",
		Example: "  verifierd webhooks resend 01a3c5e7-9b2d-4f40-8a61-5c0e2d4b7f93",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 2 {
				return nil
			}
			return exactly("ID")(cmd, args)
		},
	}
	return withWebhookID(cmd, func(s *session, id uuid.UUID, rest []string) error {
		deliveries, err := s.deliveriesToResend(id, rest)
		if err != nil {
			return err
		}
		for _, delivery := range deliveries {
			if err := s.client.ResendDelivery(s.ctx, id, delivery); err != nil {
				return err
			}
		}
		return s.show(map[string][]uuid.UUID{"resent": deliveries}, []string{fmt.Sprintf("deliveries to be sent again: %d", len(deliveries))})
	})
}

// deliveriesToResend returns the delivery that the user named, or else the undelivered ones, oldest first.
func (s *session) deliveriesToResend(webhook uuid.UUID, named []string) (ids []uuid.UUID, err error) {
	if len(named) > 0 {
		id, err := uuid.Parse(named[0])
		if err != nil {
			return nil, errors.New("DELIVERY_ID must be a UUID: `verifierd webhooks deliveries` shows them")
		}
		return []uuid.UUID{id}, nil
	}
	for _, state := range []api.DeliveryState{api.DeliveryPending, api.DeliveryFailed} {
		for delivery, err := range s.client.Deliveries(s.ctx, webhook, state) {
			if err != nil {
				return nil, err
			}
			ids = append(ids, delivery.ID)
		}
	}
	slices.Reverse(ids)
	return ids, nil
}
