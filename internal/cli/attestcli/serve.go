package attestcli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/server/reload"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/textfile"
)

const (
	defaultListen    = "127.0.0.1:8471"
	defaultTokenFile = "attest.token"
	tokenVariable    = "ATTEST_TOKEN"

	// memoryBesidesCache is the Go runtime's soft memory limit, less the cache. It covers
	// what the sidecar lets requests hold at once.
	memoryBesidesCache = 320 << 20
	maxCacheMiB        = 1 << 20
)

type serveOptions struct {
	identity
	listen, metricsListen          string
	tokenFile, tokensFile          string
	cacheMiB                       int64
	partnerListen, tlsCert, tlsKey string
}

func newServe() *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve --key KEY --deployer NAME",
		Short: "Run the sidecar, which signs for agents in any language",
		Long: `Run the sidecar.

Your agents call POST /sign, /delegations and /grants on loopback, with a bearer token.
The token is $ATTEST_TOKEN, or else the content of the token file. If that file
is missing, it is created with a random token. For several tokens that are limited to
systems and tenants, use --tokens. That file and the TLS certificate are reloaded.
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
	o.addRotationFlag(cmd)
	flags.StringVar(&o.listen, "listen", defaultListen, "loopback `ADDRESS` for your agents")
	flags.StringVar(&o.tokenFile, "token-file", defaultTokenFile, "`FILE` with their token")
	flags.StringVar(&o.tokensFile, "tokens", "", "JSON `FILE` with limited tokens, in place of that one")
	flags.Int64Var(&o.cacheMiB, "cache-mib", sidecar.DefaultCacheBytes>>20, "memory in `MIB` for the chains that requests can name by a receipt id")
	flags.StringVar(&o.metricsListen, "metrics-listen", "", "`ADDRESS` for /metrics and /healthz, which take no token (default none)")
	flags.StringVar(&o.partnerListen, "partner-listen", "", "`ADDRESS` for partners (default none)")
	flags.StringVar(&o.tlsCert, "tls-cert", "", "`FILE` with that listener's PEM certificate chain")
	flags.StringVar(&o.tlsKey, "tls-key", "", "`FILE` with the certificate's private key")
	setting.Attest.Bind(cmd, "listen", "token-file", "tokens", "cache-mib", "metrics-listen", "partner-listen", "tls-cert", "tls-key")
	cmd.MarkFlagsRequiredTogether("partner-listen", "tls-cert", "tls-key")
	cmd.MarkFlagsMutuallyExclusive("token-file", "tokens")
	return cmd
}

func (o *serveOptions) run(ctx context.Context, log *slog.Logger) error {
	if o.cacheMiB < 1 || o.cacheMiB > maxCacheMiB {
		return fmt.Errorf("--cache-mib must be from 1 to %d", maxCacheMiB)
	}
	signer, partners, err := o.load()
	if err != nil {
		return err
	}
	tokens, err := o.tokenSource(log)
	if err != nil {
		return err
	}
	server, err := sidecar.New(sidecar.Config{Signer: signer, Tokens: tokens, Partners: partners, CacheBytes: o.cacheMiB << 20, Log: log})
	if err != nil {
		return err
	}
	listeners, urls, err := o.openListeners(log)
	if err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryBesidesCache + o.cacheMiB<<20)
	}
	log.Info("listening", append(urls, "deployer", signer.Deployer(), "key_id", signer.KeyID())...)
	if err := server.Serve(ctx, listeners); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

// openListeners also returns the listeners' URLs, as attributes for the log. The process
// ends after an error, which closes any that are open.
func (o *serveOptions) openListeners(log *slog.Logger) (listeners sidecar.Listeners, urls []any, err error) {
	listeners.Local, err = sidecar.ListenLocal(o.listen)
	if err != nil {
		return listeners, nil, fmt.Errorf("--listen: %w", err)
	}
	urls = []any{"url", "http://" + listeners.Local.Addr().String()}
	if o.metricsListen != "" {
		listeners.Metrics, err = sidecar.Listen(o.metricsListen)
		if err != nil {
			return listeners, nil, fmt.Errorf("--metrics-listen: %w", err)
		}
		urls = append(urls, "metrics_url", "http://"+listeners.Metrics.Addr().String())
	}
	if o.partnerListen != "" {
		chain := reload.File{Setting: setting.Attest.Name("tls-cert"), Path: o.tlsCert}
		key := reload.File{Setting: setting.Attest.Name("tls-key"), Path: o.tlsKey}
		listeners.Certificate, err = reload.LoadCertificate(chain, key, log)
		if err != nil {
			return listeners, nil, err
		}
		listeners.Partners, err = sidecar.Listen(o.partnerListen)
		if err != nil {
			return listeners, nil, fmt.Errorf("--partner-listen: %w", err)
		}
		urls = append(urls, "partner_url", "https://"+listeners.Partners.Addr().String())
	}
	return listeners, urls, nil
}

// tokenSource returns the function with which the sidecar reads and rereads its tokens.
func (o *serveOptions) tokenSource(log *slog.Logger) (func() (*sidecar.Tokens, error), error) {
	if o.tokensFile != "" {
		if _, isSet := os.LookupEnv(tokenVariable); isSet {
			return nil, fmt.Errorf("%s has no limits, so it cannot go with %s: list every token in the file", tokenVariable, setting.Attest.Name("tokens"))
		}
		return func() (*sidecar.Tokens, error) {
			return textfile.ParseSetting(setting.Attest.Name("tokens"), o.tokensFile, sidecar.ParseTokens)
		}, nil
	}
	token, err := readToken(o.tokenFile)
	if errors.Is(err, fs.ErrNotExist) {
		token, err = makeToken(o.tokenFile, log)
	}
	if err != nil {
		return nil, err
	}
	// This token is read only once, because its file may be a pipe.
	tokens, err := sidecar.OneToken(token)
	return func() (*sidecar.Tokens, error) { return tokens, nil }, err
}

func readToken(path string) (string, error) {
	if token, err := setting.Credential(tokenVariable); token != "" || err != nil {
		return token, err
	}
	text, err := textfile.ReadSetting(setting.Attest.Name("token-file"), path)
	if err != nil {
		return "", err
	}
	token, err := textfile.ParseToken(string(text))
	if err != nil {
		return "", fmt.Errorf("the token file %s: %w", path, err)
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
