package verifierdcli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/receipt"
)

func newKeySets() *cobra.Command {
	var unfollow api.PatchDeployer
	unfollow.KeySetURL = new("")
	return group("key-sets", "Follow the keys that partners publish",
		newKeySetsFollow(),
		newKeySetsList(),
		newKeySetsSync(),
		patchDeployer(&cobra.Command{
			Use: "unfollow NAME", Short: "Stop polling a deployer's key set; its keys stay pinned",
			Example: `  verifierd key-sets unfollow globex --reason "their web host was broken into"`,
		}, &unfollow),
	)
}

func newKeySetsFollow() *cobra.Command {
	var patch api.PatchDeployer
	cmd := &cobra.Command{
		Use:   "follow NAME URL",
		Short: "Poll a deployer's key set at an HTTPS URL",
		Long: `Poll the JWK set that a deployer hosts. Its first key waits for "keys approve". From then
on, the deployer can rotate and revoke its keys without an admin.`,
		Example: "  verifierd key-sets follow globex https://globex.example/jwks.json",
		Args:    exactly("NAME", "URL"), ValidArgsFunction: completeArguments(completeDeployers),
	}
	addReasonFlag(cmd, &patch)
	return remote(cmd, func(s *session, args []string) error {
		if args[1] == "" {
			return errors.New("URL is empty: to stop following a key set, use `verifierd key-sets unfollow`")
		}
		patch.KeySetURL = &args[1]
		if _, err := s.client.PatchDeployer(s.ctx, args[0], patch); err != nil {
			return err
		}
		if err := s.syncKeySet(args[0]); err != nil {
			return fmt.Errorf("the URL is saved, but: %w", err)
		}
		return nil
	})
}

func newKeySetsSync() *cobra.Command {
	cmd := &cobra.Command{
		Use: "sync NAME", Short: "Fetch a deployer's key set now", Example: "  verifierd key-sets sync globex",
		Args: exactly("NAME"), ValidArgsFunction: completeArguments(completeDeployers),
	}
	return remote(cmd, func(s *session, args []string) error { return s.syncKeySet(args[0]) })
}

// syncKeySet prints the outcome of a fetch, and fails if the fetch did.
func (s *session) syncKeySet(deployer string) error {
	status, err := s.client.SyncKeySet(s.ctx, deployer)
	if err != nil {
		return err
	}
	if err := s.show(status, append([][]string{keySetHeader}, keySetRows(status)...)...); err != nil || status.Error == "" {
		return err
	}
	return fmt.Errorf("the key set of %q: %s", deployer, status.Error)
}

func newKeySetsList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List key sets, with failed fetches and the keys that await approval", Example: "  verifierd key-sets list",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, _ []string) error {
		statuses, err := client.Collect(s.client.KeySets(s.ctx))
		if err != nil {
			return err
		}
		rows := [][]string{keySetHeader}
		for _, status := range statuses {
			rows = append(rows, keySetRows(status)...)
		}
		return s.show(statuses, rows...)
	})
}

var keySetHeader = []string{"DEPLOYER", "STATE", "KEY ID", "DETAIL"}

func keySetRows(status api.KeySetStatus) [][]string {
	rows := [][]string{{status.Deployer, "checked " + timeCell(status.CheckedAt), "-", status.URL}}
	if status.CheckedAt == nil {
		rows[0][1] = "not checked yet"
	}
	if status.Error != "" {
		rows = append(rows, []string{status.Deployer, "failed", "-", status.Error})
	}
	for _, key := range status.Awaiting {
		rows = append(rows, []string{status.Deployer, "awaits approval", key.KeyID.String(), key.Detail})
	}
	for _, id := range status.Missing {
		rows = append(rows, []string{status.Deployer, "missing", id.String(), "the set lacks it, and it stays pinned"})
	}
	return rows
}

func newKeysApprove() *cobra.Command {
	var approve api.ApproveKey
	cmd := &cobra.Command{
		Use:   "approve DEPLOYER KEY_ID",
		Short: "Trust a key that awaits approval, is suspended or is marked for review",
		Long: `Pin a key from a deployer's key set, or lift a pinned key's suspension and its mark for review.

Get KEY_ID from the deployer, by a channel that you trust. An id that you copy from the key set
or from an alert shows only that someone can write to their web host.`,
		Example: "  verifierd keys approve globex 3f1c9a7be2d04856 --system-id writer",
		Args:    exactly("DEPLOYER", "KEY_ID"), ValidArgsFunction: completeArguments(completeDeployers),
	}
	addKeyLimitFlags(cmd, &approve.NotBefore, &approve.NotAfter, &approve.SystemID, &approve.TenantID)
	return remote(cmd, func(s *session, args []string) error {
		id, err := fromText[receipt.KeyID](args[1])
		if err != nil {
			return fmt.Errorf("KEY_ID %w", err)
		}
		approve.Deployer = args[0]
		return s.showKey(s.client.ApproveKey(s.ctx, id, approve))
	})
}
