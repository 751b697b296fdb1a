package verifierdcli

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
)

func newPoliciesApply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE...",
		Short: "Create or replace the policies in YAML or JSON files, such as those kept in Git",
		Long: `Create or replace the policies in each FILE, and show what changed. Other policies are left
alone. Every file is checked before the first change. A file holds one policy:

  name: payments
  consumers: [payments]
  mode: monitor
  expect:
    allowed_deployers: [acme, globex]
  rules:
    - name: small-amounts
      cel: leaf.attributes.amount <= 1000

It may also hold a list of policies, several YAML documents, or what "keys export" prints.`,
		Example: "  verifierd policies apply payments.yaml --dry-run\n  verifierd policies apply policies/*.yaml",
		Args: func(cmd *cobra.Command, args []string) error {
			return exactly("FILE")(cmd, args[:min(len(args), 1)])
		},
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "show what would change, and change nothing")
	return remote(cmd, func(s *session, paths []string) error {
		wanted, err := readValidPolicies(paths)
		if err != nil {
			return err
		}
		changes, err := s.policyChanges(wanted)
		if err != nil {
			return err
		}
		if err := s.noteUnknownConsumers(cmd, wanted); err != nil {
			return err
		}
		if !*dryRun {
			changes, err = s.makePolicyChanges(changes)
		}
		return errors.Join(err, s.showPolicyChanges(changes, *dryRun))
	})
}

func readValidPolicies(paths []string) (all []api.Policy, _ error) {
	fileOf := map[string]string{}
	for _, path := range paths {
		policies, err := readPolicyFile(path)
		if err != nil {
			return nil, err
		}
		if _, err := compilePolicies(policies); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, policy := range policies {
			if other, found := fileOf[policy.Name]; found {
				return nil, fmt.Errorf("%s and %s both have a policy named %q", other, path, policy.Name)
			}
			fileOf[policy.Name] = path
		}
		all = append(all, policies...)
	}
	return all, nil
}

// noteUnknownConsumers points out names that no token has. A policy may come before its
// consumer's first token, but a mistyped name leaves the real consumer without the policy.
func (s *session) noteUnknownConsumers(cmd *cobra.Command, policies []api.Policy) error {
	tokens, err := client.Collect(s.client.Tokens(s.ctx))
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusForbidden {
		return nil // A responder may do a dry run, but may not list tokens.
	}
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, token := range tokens {
		known[token.Name] = true
	}
	for _, policy := range policies {
		for _, consumer := range policy.Consumers {
			if !known[consumer] {
				_ = printer{out: cmd.ErrOrStderr()}.linef("policy %s names the consumer %q, which has no token", policy.Name, consumer)
			}
		}
	}
	return nil
}

// The values of policyChange.Change.
const (
	policyCreate    = "create"
	policyUpdate    = "update"
	policyUnchanged = "none"
)

// A policyChange compares a policy in a file with the service's policy of the same name.
type policyChange struct {
	Change string      `json:"change"`
	Before *api.Policy `json:"before"`
	After  api.Policy  `json:"after"`
}

func (s *session) policyChanges(wanted []api.Policy) ([]policyChange, error) {
	policies, err := s.policies()
	if err != nil {
		return nil, err
	}
	current := map[string]*api.Policy{}
	for i := range policies {
		current[policies[i].Name] = &policies[i]
	}
	var changes []policyChange
	for _, policy := range wanted {
		change := policyChange{Change: policyUpdate, Before: current[policy.Name], After: policy}
		if change.Before == nil {
			change.Change = policyCreate
		} else if change.Before.Equal(&policy) {
			change.Change = policyUnchanged
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// makePolicyChanges stops at the first failure, and returns the changes that came before it.
func (s *session) makePolicyChanges(changes []policyChange) ([]policyChange, error) {
	for i, change := range changes {
		if change.Change == policyUnchanged {
			continue
		}
		if _, err := s.client.PutPolicy(s.ctx, change.After); err != nil {
			return changes[:i], fmt.Errorf("stopped at policy %s: %w", change.After.Name, err)
		}
	}
	return changes, nil
}

func (p printer) showPolicyChanges(changes []policyChange, dryRun bool) error {
	if p.asJSON {
		return p.json(struct {
			DryRun   bool           `json:"dry_run,omitzero"`
			Policies []policyChange `json:"policies"`
		}{dryRun, changes})
	}
	var lines []string
	for _, change := range changes {
		switch {
		case change.Change == policyUnchanged:
			lines = append(lines, "no changes to policy "+change.After.Name)
		case dryRun:
			lines = append(lines, fmt.Sprintf("would %s policy %s", change.Change, change.After.Name))
		default:
			lines = append(lines, fmt.Sprintf("%sd policy %s", change.Change, change.After.Name))
		}
		difference, err := change.difference()
		if err != nil {
			return err
		}
		lines = append(lines, difference...)
	}
	return p.lines(lines...)
}

// difference returns the lines that the change removes, and then those that it adds.
func (c *policyChange) difference() (lines []string, err error) {
	var before []string
	if c.Before != nil {
		before, err = policyLines(c.Before)
		if err != nil {
			return nil, err
		}
	}
	after, err := policyLines(&c.After)
	if err != nil {
		return nil, err
	}
	for _, line := range before {
		if !slices.Contains(after, line) {
			lines = append(lines, "  - "+line)
		}
	}
	for _, line := range after {
		if !slices.Contains(before, line) {
			lines = append(lines, "  + "+line)
		}
	}
	return lines, nil
}
