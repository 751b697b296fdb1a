package verifierdcli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/verify"
)

type verifyOptions struct {
	submitter
	offline  bool
	keys     string
	consumer *string
	limits   verify.Limits
}

func newVerify() *cobra.Command {
	var o verifyOptions
	cmd := &cobra.Command{
		Use:   "verify BUNDLE --output FILE",
		Short: "Decide whether to act on an output",
		Long: `Ask for a verdict on an output and the bundle that came with it. An accept spends the
output: if the same caller verifies it again, it is rejected as a replay, unless the same
--idempotency-key is used. The last line names the caller. With --json, that line goes to
standard error.

BUNDLE is UTF-8, or UTF-16 with a byte-order mark. --output is read byte for byte, while
the layout, member order and number spelling of --output-json do not matter.
An output of up to 1 MiB is sent whole, so that a mismatch can be explained. For a larger
one, only its digest is sent. One file may be - for standard input.

The exit code is 0 for an accept, 1 for a rejection, and 2 if there is no verdict. For
a batch it is the highest code of any line.`,
		Example: `  verifierd verify bundle.json --output answer.txt --expect-deployers acme --expect-system-id support
  verifierd verify bundle.json --output report.pdf --idempotency-key job-4711 --json
  verifierd verify --batch requests.ndjson
  verifierd verify bundle.json --output answer.txt --offline --keys keys.json --consumer billing`,
		RunE: o.run,
	}
	o.addFlags(cmd)
	flags := cmd.Flags()
	nameFlag(cmd, &o.idempotencyKey, "idempotency-key", "your `NAME` for this attempt; in a batch, each line gets NAME:LINE and may not have its own")
	flags.BoolVar(&o.retain, "retain", false, "have the service keep an accepted output, for replay")
	flags.BoolVar(&o.offline, "offline", false, "check without a service, and so without checking for replay")
	flags.StringVar(&o.keys, "keys", "", "with --offline, the `FILE` that \"keys export\" printed")
	nameFlag(cmd, &o.consumer, "consumer", "with --offline, the `NAME` of the consumer whose policies to apply")
	instantFlag(cmd, &o.at, "at", "with --offline, the RFC 3339 `TIME` to use in place of now")
	flags.DurationVar(&o.limits.Leeway, "leeway", verify.DefaultLimits.Leeway, "with --offline, the service's --leeway")
	flags.DurationVar(&o.limits.MaxLifetime, "max-lifetime", verify.DefaultLimits.MaxLifetime, "with --offline, the service's --max-lifetime")
	addRemoteFlags(cmd)
	addJSONFlag(cmd)
	cmd.MarkFlagsOneRequired("output", "output-json", "output-sha256", "batch")
	return cmd
}

func (o *verifyOptions) run(cmd *cobra.Command, args []string) error {
	if o.offline {
		return o.runOffline(cmd, args)
	}
	if name := firstGiven(cmd, "keys", "consumer", "at", "leeway", "max-lifetime"); name != "" {
		return fmt.Errorf("--%s is only for --offline", name)
	}
	c, err := connect(cmd)
	if err != nil {
		return err
	}
	key := *cmp.Or(o.idempotencyKey, new(rand.Text()))
	if o.batch != nil {
		err := o.runBatch(cmd, key, func(requests []api.Request) iter.Seq2[finding, error] {
			return findings(c.VerifyBatch(cmd.Context(), requests), verdictFinding)
		})
		if errors.Is(err, client.ErrBatchStopped) {
			return withWayToRetry(err, key)
		}
		return err
	}
	request, err := o.request(args[0])
	if err != nil {
		return err
	}
	request.IdempotencyKey = &key
	found, err := verdictFinding(c.Verify(cmd.Context(), request))
	if err != nil {
		return withWayToRetry(err, key)
	}
	out := newPrinter(cmd)
	if out.asJSON {
		// The footer names the consumer, which a person should see even if a program takes the JSON.
		_ = printer{out: cmd.ErrOrStderr()}.linef("%s", found.footer())
	}
	return out.showFinding(found, request.Bundle)
}

// withWayToRetry adds the idempotency key to an error if the service may have accepted the
// output. Without that key, a retry would be rejected as a replay.
func withWayToRetry(err error, key string) error {
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status < http.StatusInternalServerError && !errors.Is(err, client.ErrBatchStopped) {
		return err
	}
	return fmt.Errorf("%w\nto try again without it counting as a replay, use --idempotency-key %q", err, key)
}

// firstGiven returns the first of the named flags that was given, or "" if none was.
func firstGiven(cmd *cobra.Command, flags ...string) string {
	for _, name := range flags {
		if cmd.Flags().Changed(name) {
			return name
		}
	}
	return ""
}

func newInspect() *cobra.Command {
	var o submitter
	cmd := &cobra.Command{
		Use:   "inspect BUNDLE [--output FILE]",
		Short: "Check a chain without spending or recording it",
		Long: `Check a chain against the service's keys, and spend and record nothing. That suits an
audit or a first look. It does not catch a replay, so use "verify" before you act.
Without an output it checks the receipts alone, and says so.

The exit code is 0 if the chain is valid, 1 if it is not, and 2 for anything else.`,
		Example: `  verifierd inspect bundle.json
  verifierd inspect bundle.json --output answer.txt --at 2027-01-02T09:00:00Z
  verifierd inspect --batch requests.ndjson`,
	}
	o.addFlags(cmd)
	instantFlag(cmd, &o.at, "at", "RFC 3339 `TIME` to use in place of now; revocations always apply")
	return remote(cmd, func(s *session, args []string) error {
		if o.batch != nil {
			return o.runBatch(cmd, "", func(requests []api.Request) iter.Seq2[finding, error] {
				return findings(s.client.InspectBatch(s.ctx, requests), reportFinding)
			})
		}
		request, err := o.request(args[0])
		if err != nil {
			return err
		}
		found, err := reportFinding(s.client.Inspect(s.ctx, request))
		if err != nil {
			return err
		}
		if found.Valid && request.Bundle.Chain.Leaf().IsPiece() {
			found.caveat = "The leaf is only one piece of a stream. " + found.caveat
		}
		return s.showFinding(found, request.Bundle)
	})
}
