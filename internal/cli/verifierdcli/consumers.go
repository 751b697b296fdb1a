package verifierdcli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
)

func newConsumers() *cobra.Command {
	return group("consumers", "Show consumers, with their policies, credentials, webhooks and recalls", newConsumersList(), newConsumersShow())
}

func newConsumersList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List consumers by name, with their policies", Example: "  verifierd consumers list --coverage no_policy",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	coverage := new(api.Coverage)
	setting.Choice(cmd, "coverage", "only those with this `COVERAGE` by policies", api.Coverages(), setting.IntoOptional(&coverage))
	text := cmd.Flags().String("search", "", "only those whose name contains this `TEXT`, in any case")
	return remote(cmd, func(s *session, _ []string) error {
		consumers, err := client.Collect(s.client.Consumers(s.ctx, *text, *coverage))
		if err != nil {
			return err
		}
		return showList(s.printer, consumers, []string{"CONSUMER", "POLICIES"}, func(c api.Consumer) []string {
			return []string{c.Name, appliedPolicies(c.Policies).String()}
		})
	})
}

func newConsumersShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show NAME", Short: "Show one consumer, and the revocations that recalled its accepts", Example: "  verifierd consumers show billing",
		Args: exactly("NAME"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, args []string) error {
		consumer, err := s.client.Consumer(s.ctx, args[0])
		if err != nil {
			return err
		}
		recalls, err := client.Collect(s.client.RecallsOf(s.ctx, consumer.Name))
		if err != nil {
			return err
		}
		return s.show(struct {
			api.Consumer
			Recalls []api.RecallSummary `json:"recalls"`
		}{consumer, recalls}, consumerRows(&consumer, recalls)...)
	})
}

func consumerRows(consumer *api.Consumer, recalls []api.RecallSummary) [][]string {
	rows := [][]string{{"consumer", consumer.Name}, {"policies", appliedPolicies(consumer.Policies).String()}}
	for _, token := range consumer.Tokens {
		rows = append(rows, []string{"token", fmt.Sprintf("%s (%s), expires %s", token.ID, token.Role, timeCell(token.ExpiresAt))})
	}
	for _, binding := range consumer.Bindings {
		rows = append(rows, []string{"binding", fmt.Sprintf("%s (%s), for %s of %s", binding.ID, binding.Role, binding.Subject, binding.Issuer)})
	}
	for _, webhook := range consumer.Webhooks {
		rows = append(rows, []string{"webhook", fmt.Sprintf("%s, to %s", webhook.ID, webhook.URL)})
	}
	for _, recall := range recalls {
		rows = append(rows, []string{"recalled", describeRevocation(&recall.Revocation)})
	}
	return rows
}
