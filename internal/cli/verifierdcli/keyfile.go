package verifierdcli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

func newKeysExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print all keys, deployer settings and policies as JSON",
		Long: `Print all keys, deployer settings and policies as JSON, for "verify --offline", "keys apply"
and "policies apply". The order is fixed, so that two exports compare line by line. It holds
nothing secret.`,
		Example: "  verifierd keys export > keys.json",
		Args:    setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, _ []string) error {
		facts, err := s.registryFacts()
		if err != nil {
			return err
		}
		slices.Reverse(facts.Keys) // oldest first
		slices.SortStableFunc(facts.Keys, func(a, b *api.Key) int { return cmp.Compare(a.Deployer, b.Deployer) })
		slices.SortFunc(facts.Deployers, func(a, b api.Deployer) int { return cmp.Compare(a.Name, b.Name) })
		export := keyExport{Keys: facts.Keys}
		registry := facts.Registry()
		for _, deployer := range facts.Deployers {
			export.Deployers = append(export.Deployers, exportedDeployer{deployer, len(registry.KeysOf(deployer.Name)) == 0})
		}
		export.Policies, err = s.policies()
		if err != nil {
			return err
		}
		return s.json(export)
	})
}

// A keyExport is what `keys export` prints, and keyFile reads.
type keyExport struct {
	Keys      []*api.Key         `json:"keys"`
	Deployers []exportedDeployer `json:"deployers"`
	Policies  []api.Policy       `json:"policies,omitempty"`
}

type exportedDeployer struct {
	api.Deployer
	AwaitingKey bool `json:"awaiting_key,omitzero"`
}

// A keyFile is the JSON that `keys export` prints. In a hand-written file, most members
// may be left out.
type keyFile struct {
	Keys      []keyEntry      `json:"keys"`
	Deployers []deployerEntry `json:"deployers"`
	Policies  []api.Policy    `json:"policies"`
}

type keyEntry struct {
	api.PinKey
	Status           api.KeyStatus `json:"status"`
	PinnedAt         *time.Time    `json:"pinned_at"`
	RevokedAt        *time.Time    `json:"revoked_at"`
	RevocationReason string        `json:"revocation_reason"`
	LeakedAt         *time.Time    `json:"leaked_at"`
	SelfRevoked      bool          `json:"self_revoked"`
	// These describe an exported key's history. Neither a check nor `keys apply` acts on them.
	EndorsedBy  *receipt.KeyID `json:"endorsed_by"`
	ReplacedBy  *receipt.KeyID `json:"replaced_by"`
	NeedsReview bool           `json:"needs_review"`

	public api.PublicKey
}

// A deployerEntry holds a deployer's settings.
type deployerEntry struct {
	api.DeployerSettings
	// AwaitingKey says that the file has no key for the deployer on purpose. An offline check
	// otherwise takes the name for a misspelling, which could leave a suspension without effect.
	AwaitingKey bool `json:"awaiting_key,omitzero"`
}

// readKeyFile reads and validates a key file. It refuses anything ambiguous, such as a key
// that is listed twice, because one of the readings would trust too much.
func readKeyFile(path string) (*keyFile, error) {
	var file keyFile
	if err := readJSONFile(path, &file); err != nil {
		return nil, err
	}
	if file.Keys == nil {
		return nil, fmt.Errorf("%s has no member \"keys\": `verifierd keys export` prints the format", path)
	}
	listed := map[receipt.KeyID]bool{}
	for i := range file.Keys {
		entry := &file.Keys[i]
		if err := entry.complete(); err != nil {
			return nil, fmt.Errorf("%s: keys[%d]: %w", path, i, err)
		}
		if listed[*entry.KeyID] {
			return nil, fmt.Errorf("%s: keys[%d]: key %s is listed twice", path, i, entry.KeyID)
		}
		listed[*entry.KeyID] = true
	}
	named := map[string]bool{}
	for i, entry := range file.Deployers {
		if named[entry.Name] {
			return nil, fmt.Errorf("%s: deployers[%d]: %q is listed twice", path, i, entry.Name)
		}
		named[entry.Name] = true
	}
	return &file, nil
}

// checkDeployersHaveKeys refuses settings whose deployer's name may be misspelt.
func (f *keyFile) checkDeployersHaveKeys(registry verify.Registry) error {
	for i, entry := range f.Deployers {
		if !entry.AwaitingKey && len(registry.KeysOf(entry.Name)) == 0 {
			return fmt.Errorf(`deployers[%d]: %q has no key in the file: correct the name, or add "awaiting_key": true`, i, entry.Name)
		}
	}
	return nil
}

// complete validates an entry, and fills in its parsed key, its key id and its default
// status.
func (e *keyEntry) complete() (err error) {
	if err := receipt.CheckName(e.Deployer); err != nil {
		return fmt.Errorf("deployer %w", err)
	}
	e.public, err = pubkey.ParseJSON(e.PublicKey)
	if err != nil {
		return fmt.Errorf("public_key %w", err)
	}
	if err := setPublicKey(&e.PinKey, e.public, e.KeyID); err != nil {
		return fmt.Errorf("public_key %w", err)
	}
	e.KeyID = new(receipt.KeyIDOf(e.public[:]))
	e.Status = cmp.Or(e.Status, api.StatusActive)
	switch {
	case !slices.Contains([]api.KeyStatus{api.StatusActive, api.StatusRetired, api.StatusSuspended, api.StatusRevoked}, e.Status):
		return errors.New("status must be active, retired, suspended or revoked")
	case e.Status == api.StatusRetired && e.NotAfter == nil:
		return errors.New("a retired key needs not_after")
	case e.Status != api.StatusRevoked && (e.RevokedAt != nil || e.RevocationReason != ""):
		return errors.New("a key with revoked_at or revocation_reason needs the status revoked")
	case e.Status != api.StatusRevoked && (e.LeakedAt != nil || e.SelfRevoked):
		return errors.New("a key with leaked_at or self_revoked needs the status revoked")
	}
	return nil
}

func (f *keyFile) facts() (facts verify.Facts) {
	for _, e := range f.Keys {
		facts.Keys = append(facts.Keys, &api.Key{
			KeyID: *e.KeyID, Deployer: e.Deployer, PublicKey: e.public, Status: e.Status,
			NotBefore: e.NotBefore, NotAfter: e.NotAfter, SystemID: e.SystemID, TenantID: e.TenantID,
			RevokedAt: e.RevokedAt, RevocationReason: e.RevocationReason,
		})
	}
	for _, e := range f.Deployers {
		facts.Deployers = append(facts.Deployers, e.WithDefaults())
	}
	return facts
}
