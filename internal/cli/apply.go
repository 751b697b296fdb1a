package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/verify"
)

func newKeysApply() *cobra.Command {
	var apply api.ApplyKeys
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Bring the keys in line with a file kept in Git",
		Long: `Pin the keys that FILE lists, and retire the other keys of the deployers that it
names, in one transaction. It leaves other deployers alone, changes no policy, and
never undoes a retirement or a revocation. FILE is what "keys export" prints, or just:

  {"keys": [{"deployer": "acme", "public_key": "ssh-ed25519 AAAA..."}]}

An entry may also have key_id, not_before, not_after, system_id and tenant_id.`,
		Example: "  verifierd keys apply keys.json --dry-run\n  verifierd keys apply keys.json",
		Args:    exactly("FILE"),
	}
	cmd.Flags().BoolVar(&apply.DryRun, "dry-run", false, "show what would change, and change nothing")
	return remote(cmd, func(s *session, args []string) error {
		file, err := readKeyFile(args[0])
		if err != nil {
			return err
		}
		registry, err := s.registryFacts()
		if err != nil {
			return err
		}
		if apply.Keys, err = file.pins(registry.Registry()); err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		applied, err := s.client.ApplyKeys(s.ctx, apply)
		if err != nil {
			return err
		}
		return s.showApplied(applied, apply.DryRun)
	})
}

// registryFacts reads the policies second, so that they cover every key.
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

// pins refuses a file that distrusts more than the registry does. Applying it
// could not make that so, and would seem to have.
func (f *keyFile) pins(registry verify.Registry) (pins []api.PinKey, err error) {
	for _, entry := range f.Deployers {
		wanted, actual := entry.policy(), registry.Deployer(entry.Name)
		if wanted.Suspended && !actual.Suspended || wanted.RequireConsent && !actual.RequireConsent || !wanted.MayRoot && actual.MayRoot {
			return nil, fmt.Errorf("the policy for %q is stricter than the registry's, and apply changes only keys: "+
				"use `verifierd deployers`, or take that policy out of the file", entry.Name)
		}
	}
	for _, entry := range f.Keys {
		if entry.Status == api.StatusRevoked {
			pinned := registry.Key(*entry.KeyID)
			if pinned == nil {
				continue
			}
			if pinned.Status != api.StatusRevoked {
				return nil, fmt.Errorf("key %s is marked revoked, and apply does not revoke: run `verifierd keys revoke %[1]s` first", entry.KeyID)
			}
		}
		pins = append(pins, entry.PinKey)
	}
	return pins, nil
}

func (s *session) showApplied(applied api.Applied, dryRun bool) error {
	pinned, retired := "pinned", "retired"
	if dryRun {
		pinned, retired = "would pin", "would retire"
	}
	var rows [][]string
	add := func(change string, keys []api.Key) {
		for _, key := range keys {
			rows = append(rows, []string{change, key.KeyID.String(), key.Deployer})
		}
	}
	add(pinned, applied.Pinned)
	add(retired, applied.Retired)
	add("stays revoked", applied.Revoked)
	if len(applied.Pinned)+len(applied.Retired) == 0 {
		rows = append(rows, []string{"no changes"})
	}
	return s.show(applied, rows...)
}
