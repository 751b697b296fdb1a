package verifierdcli

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

func newKeysApply() *cobra.Command {
	var apply api.ApplyKeys
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make keys and deployer settings match a file, such as one kept in Git",
		Long: `Pin the keys that FILE lists, and retire the other keys of the deployers that it
names, in one transaction. It leaves other deployers alone, and never undoes a
retirement, a suspension or a revocation. A key that a listed key endorsed counts as
listed. FILE is what "keys export" prints, or just:

  {"keys": [{"deployer": "acme", "public_key": "ssh-ed25519 AAAA..."}]}

An entry may also have key_id, not_before, not_after, system_id and tenant_id.

The file's "deployers" give a new deployer its settings, in the same transaction. They
only ever tighten those of a deployer that exists. Its "policies" are for "policies apply".`,
		Example: "  verifierd keys apply keys.json --dry-run\n  verifierd keys apply keys.json",
		Args:    exactly("FILE"),
	}
	cmd.Flags().BoolVar(&apply.DryRun, "dry-run", false, "show what would change, and change nothing")
	return remote(cmd, func(s *session, args []string) error {
		file, err := readKeyFile(args[0])
		if err != nil {
			return err
		}
		facts, err := s.registryFacts()
		if err != nil {
			return err
		}
		registry := facts.Registry()
		pins, skipped, err := file.pins(registry)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		apply.Keys = pins
		for _, entry := range file.Deployers {
			apply.Deployers = append(apply.Deployers, entry.DeployerSettings)
		}
		policies, err := s.policiesNotApplied(cmd, file)
		if err != nil {
			return err
		}
		applied, err := s.client.ApplyKeys(s.ctx, apply)
		if err != nil {
			return err
		}
		result := &applyResult{Applied: applied, DryRun: apply.DryRun, NotPinned: skipped, PoliciesNotApplied: policies}
		for _, deployer := range applied.Stricter {
			result.SettingsNotApplied = append(result.SettingsNotApplied, deployer.Name)
		}
		listed := file.facts().Registry()
		for _, deployer := range applied.Configured {
			if len(registry.KeysOf(deployer.Name))+len(listed.KeysOf(deployer.Name)) == 0 {
				noteNoKeys(cmd, deployer.Name)
			}
		}
		return s.showApplied(result)
	})
}

// registryFacts fetches all keys and deployer settings. It reads the settings last, so
// that they include the deployer of every key that it read.
func (s *session) registryFacts() (facts verify.Facts, err error) {
	for key, err := range s.client.Keys(s.ctx, "") {
		if err != nil {
			return facts, err
		}
		facts.Keys = append(facts.Keys, &key)
	}
	facts.Deployers, err = client.Collect(s.client.Deployers(s.ctx))
	return facts, err
}

// pins returns the entries to send, and the ids of the entries that it skipped because
// they are marked revoked or suspended, and were never pinned. It fails if the file has a revocation that
// the registry lacks. Apply cannot make that change, and must not skip it silently.
func (f *keyFile) pins(registry verify.Registry) (pins []api.PinKey, skipped []receipt.KeyID, err error) {
	sent := map[string]bool{}
	for _, entry := range f.Keys {
		if entry.Status == api.StatusRevoked || entry.Status == api.StatusSuspended {
			pinned := registry.Key(*entry.KeyID)
			if pinned == nil {
				skipped = append(skipped, *entry.KeyID)
				continue
			}
			if pinned.Status != api.StatusRevoked && pinned.Status != entry.Status {
				if entry.Status == api.StatusSuspended {
					return nil, nil, fmt.Errorf("key %s is marked suspended, but is %s here, and apply does not suspend: revoke it, or correct the file", entry.KeyID, pinned.Status)
				}
				return nil, nil, fmt.Errorf("key %s is marked revoked, and apply does not revoke: run `verifierd keys revoke %[1]s` first", entry.KeyID)
			}
		}
		pins = append(pins, entry.PinKey)
		sent[entry.Deployer] = true
	}
	// The service retires unlisted keys only for the deployers that it is sent.
	for _, entry := range f.Keys {
		if !sent[entry.Deployer] && slices.ContainsFunc(registry.KeysOf(entry.Deployer), canStillSign) {
			return nil, nil, fmt.Errorf("every key listed for %q is marked revoked and was never pinned, so apply would not retire "+
				"its other keys: list them, or use `verifierd keys retire`", entry.Deployer)
		}
	}
	return pins, skipped, nil
}

func canStillSign(key *api.Key) bool {
	return key.Status != api.StatusRevoked && (key.NotAfter == nil || key.NotAfter.After(time.Now()))
}

// policiesNotApplied names the file's policies that the registry lacks, or has in another form.
func (s *session) policiesNotApplied(cmd *cobra.Command, file *keyFile) (names []string, err error) {
	if len(file.Policies) == 0 {
		return nil, nil
	}
	changes, err := s.policyChanges(file.Policies)
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusForbidden {
		// A registrar may apply the keys, and cannot read the policies.
		return nil, printer{out: cmd.ErrOrStderr()}.linef("the file's policies are neither applied nor compared with the service's: an admin can use `verifierd policies apply`")
	}
	for _, change := range changes {
		if change.Change != policyUnchanged {
			names = append(names, change.After.Name)
		}
	}
	return names, err
}

// An applyResult lists what apply changed, and everything in the file that it did not
// apply.
type applyResult struct {
	api.Applied
	DryRun             bool            `json:"dry_run,omitzero"`
	NotPinned          []receipt.KeyID `json:"not_pinned,omitzero"`
	SettingsNotApplied []string        `json:"policies_not_applied,omitzero"`
	PoliciesNotApplied []string        `json:"consumer_policies_not_applied,omitzero"`
}

func (s *session) showApplied(result *applyResult) error {
	pinned, retired, configured := "pinned", "retired", "configured"
	if result.DryRun {
		pinned = "would pin"
		retired = "would retire"
		configured = "would configure"
	}
	var rows [][]string
	add := func(change string, keys []api.Key) {
		for _, key := range keys {
			rows = append(rows, []string{change, key.KeyID.String(), key.Deployer})
		}
	}
	for _, d := range result.Configured {
		settings := fmt.Sprintf("require consent: %s, may root: %s, suspended: %s", yesNo(d.RequireConsent), yesNo(d.MayRoot), yesNo(d.Suspended))
		rows = append(rows, []string{configured, "", d.Name, settings})
	}
	add(pinned, result.Pinned)
	add(retired, result.Retired)
	add("stays revoked", result.Revoked)
	add("stays suspended", result.Suspended)
	for _, key := range result.EndedEarlier {
		rows = append(rows, []string{"stays retired", key.KeyID.String(), key.Deployer, "from " + timeCell(key.NotAfter) + ", earlier than the file says"})
	}
	for _, id := range result.NotPinned {
		rows = append(rows, []string{"not pinned", id.String(), "", "the file marks it revoked or suspended"})
	}
	for _, name := range result.SettingsNotApplied {
		rows = append(rows, []string{"keeps its settings", "", name, "which are stricter than the file's"})
	}
	for _, name := range result.PoliciesNotApplied {
		rows = append(rows, []string{"policy not applied", "", name, "it differs from the service's: use `verifierd policies apply`"})
	}
	if len(result.Pinned)+len(result.Retired)+len(result.Configured) == 0 {
		rows = append(rows, []string{"no changes"})
	}
	return s.show(result, rows...)
}
