package verifierdcli

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/connection"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/server/guard"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
)

// errGuardNeedsToken stops the guard from falling back on the local admin token, since it
// faces senders that nobody has authenticated.
var errGuardNeedsToken = errors.New("a guard needs a consumer's token: set VERIFIERD_TOKEN to one for this server, from `verifierd tokens create NAME`")

type guardOptions struct {
	server.GuardConfig
	configFile, upstreamCAFile *string
	logLevel, logFormat        string
}

func newGuard() *cobra.Command {
	var o guardOptions
	cmd := &cobra.Command{
		Use:   "guard --upstream URL --listen ADDRESS",
		Short: "Let only accepted outputs reach an HTTP service",
		Long: `Run a reverse proxy that verifies each request's body as the consumer whose token is in
VERIFIERD_TOKEN. The body is a message: {"bundle": ..., "output": ...}. On an accept, the
service gets the signed bytes once, with the headers Verifierd-Verdict and Verifierd-Deployer.

A message that does not sign its method, path and query is taken only as a POST to /, which
goes to exactly the upstream URL, or on a route that --config lists.`,
		Example: `  VERIFIERD_TOKEN=$(verifierd tokens create payments) verifierd guard \
      --upstream http://127.0.0.1:9000/refunds --listen 127.0.0.1:8090 --expect-deployers acme --expect-system-id support`,
		Args: setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.Upstream, "upstream", "", "`URL` of the service to protect")
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:8090", "`ADDRESS` to listen on")
	fileFlag(cmd, &o.configFile, "config", "YAML `FILE` with routes, unverified paths and headers to forward")
	flags.StringVar(&o.ContentType, "content-type", "", "media `TYPE` of a message that does not sign its request (default application/octet-stream)")
	addExpectFlags(cmd, &o.Expect)
	flags.BoolVar(&o.Retain, "retain", false, "have the verifier keep each accepted output")
	flags.DurationVar(&o.UpstreamTimeout, "upstream-timeout", guard.DefaultUpstreamTimeout, "how long the service may take to finish a response")
	fileFlag(cmd, &o.upstreamCAFile, "upstream-ca-file", "PEM `FILE` of certificates to trust for the upstream, in place of the system's")
	flags.StringVar(&o.TLSCertFile, "tls-cert", "", "serve HTTPS with this PEM certificate chain, which is read again when it changes")
	flags.StringVar(&o.TLSKeyFile, "tls-key", "", "the certificate's PEM private key")
	flags.StringVar(&o.MetricsListen, "metrics-listen", "", "`ADDRESS` for /metrics and /healthz, which take no token (default off)")
	flags.StringVar(&o.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&o.logFormat, "log-format", "text", "text or json")
	addRemoteFlags(cmd)
	setting.Require(cmd, "upstream")
	return cmd
}

func (o *guardOptions) run(cmd *cobra.Command) (err error) {
	if err := o.Expect.Validate(); err != nil {
		return fmt.Errorf("an --expect flag is wrong: %w", err)
	}
	if o.UpstreamTimeout <= 0 {
		return errors.New("--upstream-timeout must be positive")
	}
	if o.Listen == "" {
		return errors.New("--listen must not be empty")
	}
	if err := o.readFiles(); err != nil {
		return err
	}
	o.Log, err = newLogger(o.logLevel, o.logFormat)
	if err != nil {
		return err
	}
	slog.SetDefault(o.Log) // The client logs there why it got no verdict.
	_, token, err := chosenService(cmd)
	if err != nil {
		return err
	}
	if token.IsZero() {
		return errGuardNeedsToken
	}
	o.Verifier, err = connect(cmd)
	if err != nil {
		return err
	}
	return server.RunGuard(cmd.Context(), o.GuardConfig)
}

func (o *guardOptions) readFiles() (err error) {
	if o.configFile != nil {
		o.Config, err = textfile.ParseSetting("--config", *o.configFile, yamlfile.Parse[guard.Config])
		if err != nil {
			return err
		}
	}
	if o.upstreamCAFile != nil {
		o.UpstreamRoots, err = connection.ReadCertificates("--upstream-ca-file", *o.upstreamCAFile)
	}
	return err
}
