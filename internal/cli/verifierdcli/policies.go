package verifierdcli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
)

func newPolicies() *cobra.Command {
	return group("policies", "Set what consumers may accept, whatever their requests expect",
		newPoliciesList(), newPoliciesShow(), newPoliciesApply(), newPoliciesDelete(), newPoliciesBacktest(), newPoliciesResults())
}

// policies fetches every policy, in order of name.
func (s *session) policies() ([]api.Policy, error) {
	policies, err := client.Collect(s.client.Policies(s.ctx))
	slices.SortFunc(policies, func(a, b api.Policy) int { return cmp.Compare(a.Name, b.Name) })
	return policies, err
}

func newPoliciesList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List policies by name", Example: "  verifierd policies list --consumer payments",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	var consumer *string
	nameFlag(cmd, &consumer, "consumer", "only those that apply to the consumer with this `NAME`")
	return remote(cmd, func(s *session, _ []string) error {
		policies, err := s.policies()
		if err != nil {
			return err
		}
		policies = slices.DeleteFunc(policies, func(p api.Policy) bool { return consumer != nil && !p.AppliesTo(*consumer) })
		return showList(s.printer, policies, []string{"POLICY", "MODE", "CONSUMERS"}, func(p api.Policy) []string {
			return []string{p.Name, string(p.Mode), consumersCell(&p)}
		})
	})
}

func consumersCell(policy *api.Policy) string {
	if policy.AllConsumers {
		return "(all)"
	}
	return strings.Join(policy.Consumers, ", ")
}

// aboutPolicy makes cmd take a policy's name as its argument.
func aboutPolicy(cmd *cobra.Command, run func(s *session, name string) error) *cobra.Command {
	cmd.Args = exactly("NAME")
	cmd.ValidArgsFunction = completeArguments(completePolicies)
	return remote(cmd, func(s *session, args []string) error {
		if err := api.CheckPolicyName(args[0]); err != nil {
			return fmt.Errorf("NAME %w", err)
		}
		return run(s, args[0])
	})
}

func newPoliciesShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show NAME", Short: "Show one policy; with --json, as a file that apply reads",
		Example: "  verifierd policies show payments",
	}
	return aboutPolicy(cmd, func(s *session, name string) error {
		policy, err := s.client.Policy(s.ctx, name)
		if err != nil {
			return err
		}
		if s.asJSON {
			return s.json(policy)
		}
		lines, err := policyLines(&policy)
		return errors.Join(err, s.lines(lines...))
	})
}

func newPoliciesDelete() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Delete a policy, with immediate effect on every replica",
		Example: "  verifierd policies delete payments",
	}
	return aboutPolicy(cmd, func(s *session, name string) error {
		if err := s.client.DeletePolicy(s.ctx, name); err != nil {
			return err
		}
		return s.show(map[string]string{"deleted": name}, []string{"deleted policy " + name})
	})
}

// policyLines describes a policy with one line for each thing that it sets.
func policyLines(policy *api.Policy) ([]string, error) {
	lines := []string{"name: " + policy.Name, "mode: " + string(policy.Mode)}
	if policy.AllConsumers {
		lines = append(lines, "all_consumers: true")
	}
	for _, consumer := range policy.Consumers {
		lines = append(lines, "consumer: "+consumer)
	}
	// Going through JSON keeps this in step with the members of expect.
	text, err := json.Marshal(policy.Expect)
	if err != nil {
		return nil, err
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(text, &members); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		lines = append(lines, fmt.Sprintf("expect.%s: %s", name, members[name]))
	}
	for _, rule := range policy.Rules {
		lines = append(lines, fmt.Sprintf("rule %s: %s", rule.Name, strings.TrimSpace(rule.CEL)))
	}
	return lines, nil
}

// appliedPolicies are the policies that apply to one consumer.
type appliedPolicies []api.AppliedPolicy

func policiesFor(policies []api.Policy, consumer string) (applied appliedPolicies) {
	for _, policy := range policies {
		if policy.AppliesTo(consumer) {
			applied = append(applied, api.AppliedPolicy{Name: policy.Name, Mode: policy.Mode})
		}
	}
	return applied
}

func (applied appliedPolicies) String() string {
	var names []string
	for _, policy := range applied {
		names = append(names, fmt.Sprintf("%s (%s)", policy.Name, policy.Mode))
	}
	return cmp.Or(strings.Join(names, ", "), "no policy")
}

// failureLines describes the rules that a chain failed.
func failureLines(failures []api.PolicyFailure) (lines []string) {
	for _, failure := range failures {
		lines = append(lines, fmt.Sprintf("failed policy %s (%s): %s", failure.Policy, failure.Mode, failure.Rule))
	}
	return lines
}
