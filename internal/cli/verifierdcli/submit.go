package verifierdcli

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/receipt"
)

// smallOutputBytes is the size of the largest output that is sent whole, so that the
// service can explain a mismatch. A larger output is hashed locally.
const smallOutputBytes = 1 << 20

var errOneStandardInput = errors.New("only one file can be standard input")

// A submitter holds the flags that verify and inspect share, and builds requests from
// them.
type submitter struct {
	output         outputFile
	batch          *string
	digest         *receipt.Hash
	salt           *receipt.Salt
	expect         api.Expect
	at             *time.Time
	retain         bool
	idempotencyKey *string
}

func (o *submitter) addFlags(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	o.output.addFlags(cmd, "`FILE` with the exact bytes that the agent released")
	optionalFlag(cmd, &o.digest, "output-sha256", "SHA-256 of the output in `HEX`, to keep the output private", fromText[receipt.Hash])
	saltFlag(cmd, &o.salt)
	fileFlag(cmd, &o.batch, "batch", "NDJSON `FILE` with one request on each line, in place of BUNDLE")
	cmd.MarkFlagsMutuallyExclusive("output", "output-json", "output-sha256", "batch")

	addExpectFlags(cmd, &o.expect)

	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := o.expect.Validate(); err != nil {
			return fmt.Errorf("an --expect flag is wrong: %w", err)
		}
		if o.salt != nil && o.output.path() == nil && o.digest == nil {
			return errors.New("--output-salt needs --output, --output-json or --output-sha256; in a batch, each line has its own output_salt")
		}
		if o.batch != nil {
			return exactly()(cmd, args)
		}
		return exactly("BUNDLE")(cmd, args)
	}
}

// addExpectFlags adds the --expect flags, which fill in e.
func addExpectFlags(cmd *cobra.Command, e *api.Expect) {
	nameFlag(cmd, &e.RootDeployer, "expect-root-deployer", "`NAME` of the deployer that must have started the chain")
	cmd.Flags().StringSliceVar(&e.Deployers, "expect-deployers", nil, "`NAMES` of all the chain's deployers in order, with commas between")
	cmd.Flags().StringSliceVar(&e.AllowedDeployers, "expect-allowed-deployers", nil, "`NAMES` of the only deployers that the output may rest on, joined chains included")
	cmd.Flags().StringSliceVar(&e.AllowedTools, "expect-allowed-tools", nil, "`NAMES` of the only tools that the output may rest on; an empty value allows none")
	nameFlag(cmd, &e.Deployer, "expect-deployer", "`NAME` of the leaf's deployer")
	nameFlag(cmd, &e.ParentDeployer, "expect-parent-deployer", "`NAME` of the deployer of the leaf's parent")
	nameFlag(cmd, &e.SystemID, "expect-system-id", "`NAME` of the leaf's agent")
	nameFlag(cmd, &e.RequestID, "expect-request-id", "`NAME` of the request that the leaf served")
	nameFlag(cmd, &e.TenantID, "expect-tenant-id", "`NAME` of the leaf's tenant")
	setting.Choice(cmd, "expect-binding-scope", "the leaf's binding `SCOPE`", receipt.Scopes(), setting.IntoOptional(&e.BindingScope))
	setting.Choice(cmd, "expect-event", "the leaf's `EVENT` type", receipt.EventTypes(), setting.IntoOptional(&e.Event))
	optionalFlag(cmd, &e.MaxDepth, "expect-max-depth", "the leaf's maximum `DEPTH`, where a root has depth 0", strconv.Atoi)
	optionalFlag(cmd, &e.MaxAgeSeconds, "expect-max-age", "the leaf's maximum age, a `DURATION` such as 5m", parseSeconds)
	optionalFlag(cmd, &e.MaxChainAgeSeconds, "expect-max-chain-age", "the maximum age of any receipt that the output rests on, a `DURATION`", parseSeconds)
	optionalFlag(cmd, &e.MaxHops, "expect-max-hops", "the maximum `NUMBER` of changes of deployer below the root, joined chains included", func(text string) (int64, error) {
		return strconv.ParseInt(text, 10, 64)
	})
	completeFlag(cmd, "expect-root-deployer", completeDeployers)
	completeFlag(cmd, "expect-parent-deployer", completeDeployers)
	completeFlag(cmd, "expect-deployer", completeDeployers)
}

func parseSeconds(text string) (float64, error) {
	duration, err := time.ParseDuration(text)
	return duration.Seconds(), err
}

// request reads a bundle and its output.
func (o *submitter) request(bundlePath string) (request api.Request, err error) {
	if bundlePath == "-" && o.output.isStandardInput() {
		return request, errOneStandardInput
	}
	bundle := new(receipt.Bundle)
	if err := readJSONFile(bundlePath, bundle); err != nil {
		return request, err
	}
	request = api.Request{Bundle: bundle, OutputSHA256: o.digest}
	if o.output.path() != nil {
		request, err = o.withOutput(bundle)
		if err != nil {
			return request, err
		}
	}
	request.OutputSalt = o.salt
	err = o.applyFlags(&request)
	return request, err
}

func (o *submitter) withOutput(bundle *receipt.Bundle) (none api.Request, err error) {
	file, err := o.output.open()
	if err != nil {
		return none, err
	}
	defer file.Close()
	limit := int64(smallOutputBytes)
	if o.retain {
		limit = api.MaxBodyBytes
	}
	start, err := io.ReadAll(io.LimitReader(file, limit+1))
	switch {
	case err != nil:
		return none, err
	case int64(len(start)) <= limit:
		return client.NewRequest(bundle, start), nil
	case o.retain:
		return none, fmt.Errorf("%s is too large for --retain: the service keeps at most %d MiB", *o.output.path(), api.MaxBodyBytes>>20)
	}
	hash := sha256.New()
	_, err = io.Copy(hash, io.MultiReader(bytes.NewReader(start), file))
	return api.Request{Bundle: bundle, OutputSHA256: new(receipt.Hash(hash.Sum(nil)))}, err
}

// setLineKey gives a line of a batch its idempotency key, made from the run's key and the
// line number. A line may keep its own key only if --idempotency-key was not given. Copies
// of a line that share a key would all get the first copy's accept, whereas the user's key
// exposes them as replays.
func (o *submitter) setLineKey(request *api.Request, runKey string, number int) error {
	key := runKey + ":" + strconv.Itoa(number)
	switch {
	case request.IdempotencyKey == nil:
		request.IdempotencyKey = &key
	case o.idempotencyKey != nil && *request.IdempotencyKey != key:
		return errors.New("the line has its own idempotency_key, and --idempotency-key was given too")
	}
	return nil
}

// applyFlags copies the --expect, --at and --retain flags into a request. It fails if a
// line of a batch has its own expect or at as well, so that neither is silently ignored.
func (o *submitter) applyFlags(request *api.Request) error {
	if !reflect.ValueOf(o.expect).IsZero() {
		if request.Expect != nil {
			return errors.New("the line has its own expect, and --expect flags were given too")
		}
		request.Expect = &o.expect
	}
	if o.at != nil {
		if request.At != nil {
			return errors.New("the line has its own at, and --at was given too")
		}
		request.At = new(o.at.Format(time.RFC3339Nano))
	}
	request.Retain = request.Retain || o.retain
	return nil
}
