package verifierdcli

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

func newKeys() *cobra.Command {
	return group("keys", "Pin, rotate and revoke deployers' public keys",
		newKeysPin(),
		newKeysApprove(),
		newKeysList(),
		newKeysShow(),
		newKeysRetire(),
		newKeysRevoke(),
		newKeysImpact(),
		newKeysExport(),
		newKeysApply(),
	)
}

func newKeysPin() *cobra.Command {
	var (
		pin    api.PinKey
		wantID *receipt.KeyID
	)
	cmd := &cobra.Command{
		Use:   "pin DEPLOYER FILE",
		Short: "Trust a public key for a deployer",
		Long: `Trust an Ed25519 public key for a deployer. FILE holds PEM, DER, an OpenSSH line, a JWK,
a JWK set of one key, hex or padded base64, and may be - for standard input.

A private key is refused before anything is sent. However, about one raw 32-byte private
key in 16 looks like a valid public key, so give --key-id with a key in hex or base64.`,
		Example: `  verifierd keys pin acme acme.key.pub
  verifierd keys pin globex writer.pub --key-id 3f1c9a7be2d04856 --system-id writer`,
		Args:              exactly("DEPLOYER", "FILE"),
		ValidArgsFunction: completeArguments(completeDeployers, nil),
	}
	optionalFlag(cmd, &wantID, "key-id", "the `ID` that the key's owner told you; any other key is refused", fromText[receipt.KeyID])
	addKeyLimitFlags(cmd, &pin.NotBefore, &pin.NotAfter, &pin.SystemID, &pin.TenantID)
	return remote(cmd, func(s *session, args []string) error {
		text, err := textfile.ReadSetting("FILE", args[1])
		if err != nil {
			return err
		}
		public, err := pubkey.Parse(string(text))
		if err != nil {
			return fmt.Errorf("%s %w", args[1], err)
		}
		if err := setPublicKey(&pin, public, wantID); err != nil {
			return fmt.Errorf("%s %w", args[1], err)
		}
		pin.Deployer = args[0]
		return s.showKey(s.client.PinKey(s.ctx, pin))
	})
}

func addKeyLimitFlags(cmd *cobra.Command, notBefore, notAfter **time.Time, system, tenant **string) {
	deadlineFlag(cmd, notBefore, "not-before", "`TIME` from which it may sign")
	deadlineFlag(cmd, notAfter, "not-after", "`TIME` from which it may no longer sign")
	nameFlag(cmd, system, "system-id", "`NAME` of the only agent that it may sign for")
	nameFlag(cmd, tenant, "tenant-id", "`NAME` of the only tenant that it may sign for")
}

// setPublicKey checks the key against wantID, if that is set, and puts it in the request.
// Only the key's 32 bytes are sent, and nothing else from its file.
func setPublicKey(pin *api.PinKey, public api.PublicKey, wantID *receipt.KeyID) (err error) {
	if err := pubkey.CheckID(public, wantID); err != nil {
		return err
	}
	pin.PublicKey, err = json.Marshal(public)
	return err
}

func newKeysList() *cobra.Command {
	var deployer *string
	cmd := &cobra.Command{
		Use: "list", Short: "List or search keys, newest first", Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  verifierd keys list --deployer acme --status active
  verifierd keys list --search "$(cat acme.key.pub)"`,
	}
	nameFlag(cmd, &deployer, "deployer", "only the keys of this `NAME`")
	completeFlag(cmd, "deployer", completeDeployers)
	query := addListFlags(cmd, registry.KeyStatuses)
	return remote(cmd, func(s *session, _ []string) error {
		if deployer != nil {
			query.Set("deployer", *deployer)
		}
		keys, err := client.Collect(s.client.FindKeys(s.ctx, query))
		if err != nil {
			return err
		}
		return showList(s.printer, keys, keyHeader, keyRow)
	})
}

var keyHeader = []string{"KEY ID", "DEPLOYER", "STATUS", "NOT BEFORE", "NOT AFTER", "SYSTEM", "TENANT"}

func keyRow(key api.Key) []string {
	return []string{
		key.KeyID.String(), key.Deployer, statusCell(key),
		timeCell(key.NotBefore), timeCell(key.NotAfter), textCell(key.SystemID), textCell(key.TenantID),
	}
}

func statusCell(key api.Key) string {
	if key.NeedsReview {
		return string(key.Status) + ", needs review"
	}
	return string(key.Status)
}

// aboutKey makes cmd take a key's id as its argument, and print the key that act returns.
func aboutKey(cmd *cobra.Command, act func(*session, receipt.KeyID) (api.Key, error)) *cobra.Command {
	return withKeyID(cmd, func(s *session, id receipt.KeyID) error { return s.showKey(act(s, id)) })
}

func withKeyID(cmd *cobra.Command, run func(*session, receipt.KeyID) error) *cobra.Command {
	cmd.Args = exactly("KEY_ID")
	cmd.ValidArgsFunction = completeArguments(completeKeyIDs)
	return remote(cmd, func(s *session, args []string) error {
		id, err := fromText[receipt.KeyID](args[0])
		if err != nil {
			return fmt.Errorf("KEY_ID %w: `verifierd keys list` shows them", err)
		}
		return run(s, id)
	})
}

func newKeysShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show KEY_ID", Short: "Show one key", Example: "  verifierd keys show 3f1c9a7be2d04856"}
	return aboutKey(cmd, func(s *session, id receipt.KeyID) (api.Key, error) { return s.client.Key(s.ctx, id) })
}

func newKeysRetire() *cobra.Command {
	var retire api.RetireKey
	cmd := &cobra.Command{
		Use:   "retire KEY_ID",
		Short: "Rotate a key out; what it signed before still verifies",
		Long: `Close a key's validity window. Receipts that it signed earlier still verify, and so would
receipts that a thief backdates, so revoke a key that has leaked. A window cannot be reopened.`,
		Example: "  verifierd keys retire 3f1c9a7be2d04856 --not-after 2027-02-01T00:00:00Z",
	}
	deadlineFlag(cmd, &retire.NotAfter, "not-after", "`TIME` at which the window closes (default now)")
	return aboutKey(cmd, func(s *session, id receipt.KeyID) (api.Key, error) { return s.client.RetireKey(s.ctx, id, retire) })
}

func newKeysRevoke() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke KEY_ID --reason TEXT",
		Short: "Permanently revoke a compromised key, and show the accepts that relied on it",
		Long: `Revoke a key. Once this returns, no replica accepts anything under it. It cannot be undone.

With --leaked-at, the keys that it has endorsed since then are suspended, and only the accepts
since then are recalled. Without it, its successors are only marked for review. You can add
--leaked-at, or move it earlier, for a key that is revoked already.`,
		Example: `  verifierd keys revoke 3f1c9a7be2d04856 --reason "found in a public build log"`,
	}
	reason := cmd.Flags().String("reason", "", "the reason, which is recorded in the registry's events")
	setting.Require(cmd, "reason")
	var leakedAt *time.Time
	instantFlag(cmd, &leakedAt, "leaked-at", "the earliest `TIME` at which the key may have leaked")
	return withKeyID(cmd, func(s *session, id receipt.KeyID) error {
		key, err := s.client.RevokeKeyWith(s.ctx, id, api.RevokeKey{Reason: *reason, LeakedAt: leakedAt})
		if err != nil {
			return err
		}
		if key.Deployer == "" {
			return s.showBarred(key)
		}
		defer s.noteDistrusted(cmd, key.Deployer)
		return s.showRevoked(cmd, key)
	})
}

// noteDistrusted names a deployer's keys that wait for an admin after a revocation.
func (s *session) noteDistrusted(cmd *cobra.Command, deployer string) {
	notes := printer{out: cmd.ErrOrStderr()}
	for key, err := range s.client.Keys(s.ctx, deployer) {
		if err != nil {
			_ = notes.linef("The key is revoked, but its successors could not be listed: %v", err)
		} else if key.Status == api.StatusSuspended || key.NeedsReview {
			_ = notes.linef("Key %s (%s) descends from a revoked key: ask the deployer, and then approve or revoke it.", key.KeyID, statusCell(key))
		}
	}
}

// showBarred reports the revocation of an id that a restored registry has no key for.
// A mistyped id gets the same answer, so it must not read like an ordinary revocation.
func (s *session) showBarred(key api.Key) error {
	if s.asJSON {
		return s.json(map[string]any{"key_id": key.KeyID, "status": key.Status})
	}
	return s.linef("key %s is not pinned in this restored registry, and is now barred from ever being pinned. "+
		"If you meant a pinned key, check the id.", key.KeyID)
}

func (s *session) showKey(key api.Key, err error) error {
	if err != nil {
		return err
	}
	rows := [][]string{
		{"key id", key.KeyID.String()}, {"deployer", key.Deployer}, {"status", statusCell(key)},
		{"public key", key.PublicKey.String()}, {"pinned at", timeCell(&key.PinnedAt)},
		{"not before", timeCell(key.NotBefore)}, {"not after", timeCell(key.NotAfter)},
		{"system", textCell(key.SystemID)}, {"tenant", textCell(key.TenantID)},
	}
	if key.Status == api.StatusRevoked {
		rows = append(rows, []string{"revoked at", timeCell(key.RevokedAt)}, []string{"reason", key.RevocationReason})
	}
	if key.LeakedAt != nil {
		rows = append(rows, []string{"leaked at", timeCell(key.LeakedAt)})
	}
	if key.SelfRevoked {
		rows = append(rows, []string{"revoked by", "a statement that the key itself signed"})
	}
	if key.EndorsedBy != nil {
		rows = append(rows, []string{"endorsed by", key.EndorsedBy.String()})
	}
	if key.ReplacedBy != nil {
		rows = append(rows, []string{"replaced by", key.ReplacedBy.String()})
	}
	return s.show(key, rows...)
}
