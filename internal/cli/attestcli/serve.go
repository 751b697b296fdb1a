package attestcli

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/textfile"
)

const (
	defaultListen    = "127.0.0.1:8471"
	defaultTokenFile = "attest.token"
	tokenVariable    = "ATTEST_TOKEN"
)

type serveOptions struct {
	identity
	listen, tokenFile              string
	partnerListen, tlsCert, tlsKey string
}

func newServe() *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve --key FILE --deployer NAME",
		Short: "Run the sidecar, which signs for agents in any language",
		Long: `Run the sidecar.

Your agents call POST /sign and POST /grants on loopback, with a bearer token.
The token is $ATTEST_TOKEN, or else the content of the token file. If that file
is missing, it is created with a random token.
With --partner-listen, other deployers redeem your grants at POST /cosign over
TLS. Grants are kept in memory, so a restart forgets them.`,
		Example: `  attest serve --key acme.key --deployer acme
  attest serve --key acme.key --deployer acme --partner-listen :8472 --tls-cert tls.crt --tls-key tls.key
  attest serve --key globex.key --deployer globex --partner acme=https://attest.acme.example:8472`,
		Args: setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // A second signal ends the process without waiting for requests.
			return o.run(ctx, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.addFlags(cmd)
	flags.StringVar(&o.listen, "listen", defaultListen, "loopback `ADDRESS` for your agents")
	flags.StringVar(&o.tokenFile, "token-file", defaultTokenFile, "`FILE` with their token")
	flags.StringVar(&o.partnerListen, "partner-listen", "", "`ADDRESS` for partners (default none)")
	flags.StringVar(&o.tlsCert, "tls-cert", "", "`FILE` with that listener's PEM certificate chain")
	flags.StringVar(&o.tlsKey, "tls-key", "", "`FILE` with the certificate's private key")
	setting.Attest.Bind(cmd, "listen", "token-file", "partner-listen", "tls-cert", "tls-key")
	cmd.MarkFlagsRequiredTogether("partner-listen", "tls-cert", "tls-key")
	return cmd
}

func (o *serveOptions) run(ctx context.Context, log *slog.Logger) error {
	signer, partners, err := o.load()
	if err != nil {
		return err
	}
	token, err := readToken(o.tokenFile)
	if errors.Is(err, fs.ErrNotExist) {
		token, err = makeToken(o.tokenFile, log)
	}
	if err != nil {
		return err
	}
	server, err := sidecar.New(sidecar.Config{Signer: signer, Token: token, Partners: partners, Log: log})
	if err != nil {
		return err
	}
	local, err := sidecar.ListenLocal(o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer local.Close()
	ready := []any{"url", "http://" + local.Addr().String(), "deployer", signer.Deployer(), "key_id", signer.KeyID()}
	var public net.Listener
	if o.partnerListen != "" {
		public, err = o.listenForPartners()
		if err != nil {
			return err
		}
		ready = append(ready, "partner_url", "https://"+public.Addr().String())
	}
	log.Info("listening", ready...)
	if err := server.Serve(ctx, local, public); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

func (o *serveOptions) listenForPartners() (net.Listener, error) {
	chain, err := textfile.ReadSetting(setting.Attest.Name("tls-cert"), o.tlsCert)
	if err != nil {
		return nil, err
	}
	key, err := textfile.ReadSetting(setting.Attest.Name("tls-key"), o.tlsKey)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", o.tlsCert, o.tlsKey, err)
	}
	listener, err := sidecar.ListenPartners(o.partnerListen, certificate)
	if err != nil {
		return nil, fmt.Errorf("--partner-listen: %w", err)
	}
	return listener, nil
}

func readToken(path string) (string, error) {
	if token, err := setting.Credential(tokenVariable); token != "" || err != nil {
		return token, err
	}
	text, err := textfile.ReadSetting(setting.Attest.Name("token-file"), path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", fmt.Errorf("the token file %s is empty", path)
	}
	return token, nil
}

// makeToken saves a new random token. It logs the file's name only if that is the default,
// because any other name of a missing file may be a token given to the wrong setting.
func makeToken(path string, log *slog.Logger) (string, error) {
	token := rand.Text() + rand.Text()
	if err := createFile(path, []byte(token+"\n"), 0o600); err != nil {
		return "", fmt.Errorf("cannot make the file that %s names: %w", setting.Attest.Name("token-file"), textfile.WithoutPath(err))
	}
	if path != defaultTokenFile {
		path = "the one that " + setting.Attest.Name("token-file") + " names"
	}
	log.Info("made a token", "file", path)
	return token, nil
}
