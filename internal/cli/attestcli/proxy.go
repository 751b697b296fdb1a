package attestcli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/keys"
	"github.com/verifierd/verifierd/internal/signer/proxy"
	"github.com/verifierd/verifierd/internal/telemetry"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
)

func newProxy() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "proxy --config FILE",
		Short: "Sign and verify for an unmodified A2A agent",
		Long: `Run a proxy beside an agent that speaks A2A 1.0.

Callers reach the agent through the proxy, which has verifierd accept each task and
signs each answer. The agent calls its MCP tools, its partners and HTTP services through
the proxy too, which records each call in the turn that made it. docs/proxy.md describes
the file. Open tasks are kept in memory, so a restart forgets them.`,
		Example: "  attest proxy --config writer.yaml",
		Args:    setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // A second signal ends the process without waiting for requests.
			return runProxy(ctx, path, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
	cmd.Flags().StringVar(&path, "config", "", "YAML `FILE` that sets up the proxy")
	setting.Require(cmd, "config")
	setting.Attest.Bind(cmd, "config")
	return cmd
}

func runProxy(ctx context.Context, path string, log *slog.Logger) error {
	config, err := textfile.ParseSetting(setting.Attest.Name("config"), path, yamlfile.Parse[proxy.Config])
	if err != nil {
		return err
	}
	config.Directory = filepath.Dir(path)
	if err := config.Check(); err != nil {
		return err
	}
	signer, err := keysOfProxy(&config).signer()
	if err != nil {
		return err
	}
	tracer, stopTracing, err := telemetry.TracerFromEnvironment(ctx, "attest-proxy", log)
	if err != nil {
		return err
	}
	defer stopTracing()
	server, err := proxy.New(&config, proxy.Options{Signer: signer, Log: log, Tracer: tracer})
	if err != nil {
		return err
	}
	listeners, err := server.Listen()
	if err != nil {
		return err
	}
	urls := []any{"url", listeners.InboundURL()}
	if listeners.Outbound != nil {
		urls = append(urls, "outbound_url", "http://"+listeners.Outbound.Addr().String())
	}
	if listeners.Metrics != nil {
		urls = append(urls, "metrics_url", "http://"+listeners.Metrics.Addr().String())
	}
	log.Info("listening", append(urls, "deployer", signer.Deployer(), "key_id", signer.KeyID())...)
	if err := server.Serve(ctx, listeners); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

func keysOfProxy(config *proxy.Config) *signingKeys {
	k := &signingKeys{
		deployer: config.Deployer, key: config.KeyPath(config.Key), rotations: config.RotatedAt,
		passphraseFile: config.Path(config.KeyPassphraseFile), keyTimeout: keys.DefaultTimeout,
		rename: strings.NewReplacer("older-key", "older_keys", "-", "_").Replace,
	}
	for _, older := range config.OlderKeys {
		k.olderKeys = append(k.olderKeys, config.KeyPath(older))
	}
	return k
}
