package attestcli

import (
	"errors"
	"fmt"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/connection"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/registry/keyset"
	"github.com/verifierd/verifierd/internal/textfile"
)

func newRevoke() *cobra.Command {
	var (
		keys                  signingKeys
		reason, out, prepared string
	)
	cmd := &cobra.Command{
		Use:   "revoke --key KEY --reason TEXT",
		Short: "Revoke one of your own keys at a verifier, without a token",
		Long: `Revoke a key at $VERIFIERD_URL, with a statement that the key itself signs. It cannot be undone.

With --out, nothing is sent, and the statement is saved for the day that the key leaks or is
lost. Keep it offline, because whoever holds it can revoke the key. Send it with --statement,
or give it to "attest keys publish" to reach every verifier that follows your key set.`,
		Example: `  attest revoke --key acme.key --reason "found in a public build log"
  attest revoke --key acme.key --reason "lost or stolen" --out acme.revocation
  attest revoke --statement acme.revocation`,
		Args: setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var (
				statement *api.RevocationStatement
				err       error
			)
			if prepared != "" {
				statement, err = textfile.ParseSetting("--statement", prepared, keyset.ParseRevocation)
			} else {
				statement, err = signRevocation(&keys, reason)
			}
			switch {
			case err != nil:
				return err
			case out != "":
				return saveRevocation(cmd, out, statement)
			}
			return sendRevocation(cmd, statement)
		},
	}
	// --key is not read from ATTEST_KEY, so that nobody revokes the key in use by accident.
	keys.rename = flagOnly
	keys.addBackendFlags(cmd, "to revoke")
	flags := cmd.Flags()
	flags.StringVar(&reason, "reason", "", "`TEXT` that says why, which verifiers record and pass on to consumers")
	flags.StringVar(&out, "out", "", "save the statement in this new `FILE`, and send nothing")
	flags.StringVar(&prepared, "statement", "", "send the statement in this `FILE`, which needs no key")
	cmd.MarkFlagsOneRequired("key", "statement")
	cmd.MarkFlagsRequiredTogether("key", "reason")
	cmd.MarkFlagsMutuallyExclusive("statement", "key")
	cmd.MarkFlagsMutuallyExclusive("statement", "out")
	return cmd
}

func signRevocation(keys *signingKeys, reason string) (*api.RevocationStatement, error) {
	if err := checkOneStandardInput(keys.keyFiles()); err != nil {
		return nil, err
	}
	key, err := keys.open("key", keys.key)
	if err != nil {
		return nil, err
	}
	return keyset.Revoke(key, reason)
}

// saveRevocation never replaces a file, which could be the key itself.
func saveRevocation(cmd *cobra.Command, path string, statement *api.RevocationStatement) error {
	if path == "-" {
		return printJSON(cmd, statement)
	}
	text, err := json.Marshal(statement)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	_, err = fmt.Fprintf(file, "%s\n", escapeNonASCII(text))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "saved a statement that revokes key %s; nothing is revoked yet\n", keyset.IDOf(statement.Key))
	return err
}

func sendRevocation(cmd *cobra.Command, statement *api.RevocationStatement) error {
	url, err := connection.URL(cmd)
	if err != nil {
		return err
	}
	if url == "" {
		return errors.New("set VERIFIERD_URL to the verifier, or save the statement with --out")
	}
	service, err := connection.Open(cmd, url, connection.Credential{}, client.WithoutToken())
	if err != nil {
		return err
	}
	id := keyset.IDOf(statement.Key)
	if err := service.SubmitRevocation(cmd.Context(), *statement); err != nil {
		return fmt.Errorf("revoke key %s: %w", id, err)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "key %s is revoked at this verifier\n", id)
	return err
}
