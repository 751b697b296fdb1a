package verifierdcli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/auth/jwkset"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/textfile"
)

func newIssuers() *cobra.Command {
	return group("issuers", "Register the issuers whose JWTs the API takes", newIssuersRegister(), newIssuersList(),
		newDeleteByID("issuer", "Delete an issuer and its bindings, with immediate effect on every replica", (*client.Client).DeleteIssuer))
}

func newIssuersRegister() *cobra.Command {
	var (
		register         api.RegisterIssuer
		jwksFile, caFile *string
	)
	cmd := &cobra.Command{
		Use:   "register URL",
		Short: "Register an issuer by the iss claim of its JWTs",
		Long: `Register an issuer. Its JWTs grant nothing until "verifierd bindings create" binds one of its subjects.

Its keys are found through OpenID Connect discovery at URL, unless a flag says where they are.`,
		Example: `  verifierd issuers register https://token.actions.githubusercontent.com
  kubectl get --raw /openid/v1/jwks > cluster.jwks
  verifierd issuers register https://kubernetes.default.svc.cluster.local --jwks cluster.jwks`,
		Args: exactly("URL"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	fileFlag(cmd, &jwksFile, "jwks", "`FILE` with its JWK set, if the verifier is not to fetch it")
	setting.Single(cmd, "jwks-url", "`URL` of its JWK set", func(text string) error {
		if text == "" {
			return errors.New("must not be empty")
		}
		register.JWKSURL = text
		return nil
	})
	fileFlag(cmd, &caFile, "issuer-ca-file", "`FILE` with the PEM certificates to trust for fetching, in place of the system's")
	cmd.Flags().BoolVar(&register.Replace, "replace", false, "replace the issuer that has this URL, and keep its bindings")
	return remote(cmd, func(s *session, args []string) (err error) {
		register.URL = args[0]
		if jwksFile != nil {
			// The file is checked here too, so that a private key in it is never sent.
			register.JWKS, err = textfile.ParseSetting("--jwks", *jwksFile, func(text []byte) ([]byte, error) {
				_, err := jwkset.Parse(text)
				return text, err
			})
			if err != nil {
				return err
			}
		}
		if caFile != nil {
			register.CACertificates, err = textfile.ParseSetting("--issuer-ca-file", *caFile, jwkset.ParseCA)
			if err != nil {
				return err
			}
		}
		issuer, err := s.client.RegisterIssuer(s.ctx, register)
		if err != nil {
			return err
		}
		return s.show(issuer, issuerHeader, issuerRow(issuer))
	})
}

var issuerHeader = []string{"ID", "URL", "KEYS", "CREATED"}

func issuerRow(issuer api.Issuer) []string {
	keys := cmp.Or(issuer.JWKSURL, "by discovery")
	if issuer.JWKS != nil {
		keys = "fixed"
	}
	return []string{issuer.ID.String(), issuer.URL, keys, timeCell(&issuer.CreatedAt)}
}

func newIssuersList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the issuers", Example: "  verifierd issuers list",
		Args: setting.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, _ []string) error {
		issuers, err := client.Collect(s.client.Issuers(s.ctx))
		if err != nil {
			return err
		}
		return showList(s.printer, issuers, issuerHeader, issuerRow)
	})
}

// newDeleteByID returns the delete command for a kind of item, whose group is named by its plural.
func newDeleteByID(kind, short string, remove func(*client.Client, context.Context, uuid.UUID) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete ID", Short: short,
		Example: "  verifierd " + kind + "s delete 01a3c5e7-9b2d-4f40-8a61-5c0e2d4b7f93",
		Args:    exactly("ID"), ValidArgsFunction: cobra.NoFileCompletions,
	}
	return remote(cmd, func(s *session, args []string) error {
		id, err := uuid.Parse(args[0])
		if err != nil {
			return fmt.Errorf("ID must be an id that `verifierd %ss list` shows", kind)
		}
		if err := remove(s.client, s.ctx, id); err != nil {
			return err
		}
		return s.show(map[string]uuid.UUID{"deleted": id}, []string{"deleted " + kind + " " + id.String()})
	})
}
