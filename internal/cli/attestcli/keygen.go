package attestcli

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

func newKeygen() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "keygen --out FILE",
		Short: "Generate a signing key",
		Long: `Generate an Ed25519 key. The private key is written to FILE, which only you can
read. The public key is written to FILE.pub, for a verifier's admin to pin.
Neither file is ever overwritten.`,
		Example: "  attest keygen --out acme.key\n  verifierd keys pin acme acme.key.pub",
		Args:    setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			id, err := generateKey(path)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "key id       %s\nprivate key  %[2]s\npublic key   %[2]s.pub\n", id, textfile.Safe(path))
			return err
		},
	}
	cmd.Flags().StringVar(&path, "out", "", "`FILE` for the private key")
	setting.Require(cmd, "out")
	return cmd
}

func generateKey(path string) (id receipt.KeyID, err error) {
	if path == "-" {
		return id, errors.New("--out must name a file: a private key is never printed")
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return id, err
	}
	privateDER, privateErr := x509.MarshalPKCS8PrivateKey(private)
	publicDER, publicErr := x509.MarshalPKIXPublicKey(public)
	if err := errors.Join(privateErr, publicErr); err != nil {
		return id, err
	}
	if err := createFile(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateDER}), 0o600); err != nil {
		return id, err
	}
	if err := createFile(path+".pub", pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: publicDER}), 0o644); err != nil {
		return id, errors.Join(err, os.Remove(path))
	}
	return receipt.KeyIDOf(public), nil
}

// createFile writes and syncs a new file. It fails if the file exists, and removes the
// file if writing fails.
func createFile(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
