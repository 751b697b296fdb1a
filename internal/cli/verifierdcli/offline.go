package verifierdcli

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
)

// offlineTableBytes limits the memory for the precomputed tables of keys that sign often
// in a long chain or a batch.
const offlineTableBytes = 64 << 20

// An offlineJudge runs the service's stateless checks against exported keys and policies.
type offlineJudge struct {
	verifier verify.Verifier
	registry verify.Registry
	at       *time.Time
	consumer string
	caveat   string
}

func (o *verifyOptions) newOfflineJudge(file *keyFile) (*offlineJudge, error) {
	// Checking as nobody would skip those policies, and pass a chain that the service denies.
	if o.consumer == nil && slices.ContainsFunc(file.Policies, func(p api.Policy) bool { return !p.AllConsumers }) {
		return nil, errors.New("it has policies for particular consumers: say which one to check as, with --consumer")
	}
	policies, err := compilePolicies(file.Policies)
	if err != nil {
		return nil, err
	}
	facts := file.facts()
	facts.Policies = policies
	signatures, _ := sigcheck.NewTested(offlineTableBytes) // If its self-test fails, the standard library gives the same results.
	j := &offlineJudge{
		verifier: verify.Verifier{Limits: o.limits, Signatures: signatures, Memo: new(verify.Memo)},
		registry: facts.Registry(),
		at:       o.at,
		consumer: *cmp.Or(o.consumer, new("")),
		caveat:   "Offline: replay was not checked, nor the audience, nor any revocation since the keys were exported.",
	}
	if o.consumer != nil || len(policies) > 0 {
		j.caveat += fmt.Sprintf(" Checked as %s, under %s.", cmp.Or(j.consumer, "any consumer"), policiesFor(file.Policies, j.consumer))
	}
	return j, file.checkDeployersHaveKeys(j.registry)
}

func (o *verifyOptions) runOffline(cmd *cobra.Command, args []string) error {
	if name := firstGiven(cmd, "idempotency-key", "retain", "url", "data-dir"); name != "" {
		return fmt.Errorf("--%s needs a service, and does not go with --offline", name)
	}
	if o.keys == "" {
		return errors.New("--offline needs --keys, a file that `verifierd keys export` printed")
	}
	if o.keys == "-" && (o.output.isStandardInput() || slices.Contains(args, "-") || o.batch != nil && *o.batch == "-") {
		return errOneStandardInput
	}
	file, err := readKeyFile(o.keys)
	if err != nil {
		return err
	}
	j, err := o.newOfflineJudge(file)
	if err != nil {
		return fmt.Errorf("%s: %w", o.keys, err)
	}
	o.at = nil // Offline, --at sets the judge's clock, and must not be copied into requests.
	if o.batch != nil {
		return o.runBatch(cmd, "", func(requests []api.Request) iter.Seq2[finding, error] {
			return func(yield func(finding, error) bool) {
				for _, request := range requests {
					if !yield(j.judge(request)) {
						return
					}
				}
			}
		})
	}
	request, err := o.request(args[0])
	if err != nil {
		return err
	}
	found, err := j.judge(request)
	if err != nil {
		return err
	}
	return newPrinter(cmd).showFinding(found, request.Bundle)
}

// judge checks one request. It uses the service's own parser, so that the same requests
// are valid online and offline.
func (j *offlineJudge) judge(request api.Request) (finding, error) {
	if request.Ancestors != nil {
		return finding{}, errors.New("ancestors names a verdict, which only the service has: give the whole bundle")
	}
	text, err := json.Marshal(request)
	if err != nil {
		return finding{}, err
	}
	sub, err := submission.Parse(text, verify.Act)
	if err != nil {
		return finding{}, err
	}
	result := j.verifier.Judge(&verify.Request{
		Purpose: verify.Offline, Consumer: j.consumer, Bundle: sub.Bundle, Outputs: sub.Outputs, Expect: sub.Expect,
		Now: *cmp.Or(j.at, new(time.Now().UTC())),
	}, j.registry)
	if result.Refusal != nil {
		return finding{}, result.Refusal
	}
	return finding{Report: result.Report(sub.Bundle), caveat: j.caveat}, nil
}
