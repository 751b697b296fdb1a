// Package evidence makes and checks the files that prove a verdict to someone who does not trust
// the database. The audit checks stored verdicts with the same code.
package evidence

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/translog"
	"github.com/verifierd/verifierd/internal/verify"
)

// These errors name the part of a verdict that differs from what its leaf commits to.
var (
	ErrVerdict  = errors.New("the verdict is not the one that the log holds")
	ErrInputs   = errors.New("the verdict's inputs are not those that the log holds")
	ErrReceipts = errors.New("the receipts are not those that the verdict was about")
	ErrFacts    = errors.New("the keys, deployers and policies are not those that the verdict rested on")
)

// ErrUnknownRules reports a verdict that this program is too old to judge. It
// says nothing against the verdict.
var ErrUnknownRules = errors.New("the verdict was given under rules that this program does not know")

// checkRules fails for a verdict under newer rules than this program knows. It reads only the
// version, because newer inputs may not decode at all.
func checkRules(inputs []byte) error {
	var recorded struct {
		Version verify.Rules `json:"rules_version"`
	}
	// Inputs that cannot be read are reported when they are decoded in full.
	_ = json.Unmarshal(inputs, &recorded)
	if recorded.Version < 0 || recorded.Version > verify.CurrentRules {
		return fmt.Errorf("%w: its rules version is %d, and the newest here is %d, so use a newer verifierd", ErrUnknownRules, recorded.Version, verify.CurrentRules)
	}
	return nil
}

// Open checks that a stored verdict and its receipts are what the leaf commits to, and decodes
// them. Its error wraps ErrVerdict, ErrInputs, ErrReceipts or ErrUnknownRules.
func Open(leaf translog.Leaf, row *ledger.Verdict) (*ledger.Decoded, error) {
	if own := translog.VerdictLeaf(row.ID, row.Answer, row.Inputs); !bytes.Equal(own, leaf) {
		lastLine := bytes.LastIndexByte(own[:len(own)-1], '\n')
		if bytes.HasPrefix(leaf, own[:lastLine]) {
			return nil, ErrInputs
		}
		return nil, ErrVerdict
	}
	if err := checkRules(row.Inputs); err != nil {
		return nil, err
	}
	d, err := (&ledger.Verdict{ID: row.ID, Answer: row.Answer, Inputs: row.Inputs}).Decode()
	if err != nil || d.ID != row.ID {
		return nil, fmt.Errorf("%w: it cannot be read as a verdict with the leaf's id", ErrVerdict)
	}
	if err := d.ReadBundle(row.Bundle); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrReceipts, err)
	}
	want := d.Inputs.ReceiptsSHA256
	if d.Inputs.RemnantSHA256 != nil {
		want = *d.Inputs.RemnantSHA256
	}
	if ledger.Digest(&d.Bundle) != want {
		if fault := d.Bundle.Err(); fault != nil && d.Accepted {
			return nil, fmt.Errorf("%w: %w", ErrReceipts, fault)
		}
		return nil, ErrReceipts
	}
	return d, nil
}

// Recomputable reports whether a verdict can be judged again. It cannot if it is a rejection whose
// receipts were too large to keep.
func Recomputable(d *ledger.Decoded) bool { return d.Accepted || d.Inputs.RemnantSHA256 == nil }

// Request rebuilds the request that the stateless checks judged.
func Request(d *ledger.Decoded) *verify.Request {
	return &verify.Request{
		Bundle: &d.Bundle, Outputs: d.Inputs.Outputs, Expect: d.Inputs.Expect, Consumer: d.Consumer, Now: d.DecidedAt, Floor: d.Inputs.Floor,
		Rules: d.Inputs.Rules(),
	}
}

// Recompute runs the stateless checks again, under the verdict's own rules and limits, and fails
// unless they agree with the verdict. It uses verifier only for its caches.
func Recompute(verifier verify.Verifier, d *ledger.Decoded, registry verify.Registry) error {
	if verify.FactsFor(Request(d), registry).Digest() != d.Inputs.FactsSHA256 {
		return ErrFacts
	}
	verifier.Limits = verify.Limits{Leeway: duration(d.Inputs.LeewaySeconds), MaxLifetime: duration(d.Inputs.MaxLifetimeSeconds)}
	result := verifier.Judge(Request(d), registry)
	again := result.Report(&d.Bundle)
	if again.Valid && !d.Accepted && d.Reason.FromReplayState() {
		return comparePolicyFailures(d, &again)
	}
	// The detail is left out: it may rest on the output's bytes, which are not kept.
	if said, found := outcome(d.Report()), outcome(again); said != found {
		return fmt.Errorf("the verdict is %s, but running the checks again gives %s", said, found)
	}
	if d.Accepted && (!slices.Equal(again.Chain, d.Chain) || !slices.Equal(result.ThirdPartyKeys, d.Inputs.ThirdPartyKeys)) {
		return errors.New("the verdict describes another chain than its receipts")
	}
	if d.Inputs.Rules() >= verify.RulesV2 && d.Accepted && !slices.Equal(again.JoinedDeployers, d.JoinedDeployers) {
		return errors.New("the verdict names other joined deployers than its receipts")
	}
	return comparePolicyFailures(d, &again)
}

func comparePolicyFailures(d *ledger.Decoded, again *api.Report) error {
	if !slices.Equal(again.PolicyFailures, d.PolicyFailures) {
		return errors.New("the verdict lists other policy failures than its policies give")
	}
	return nil
}

func duration(seconds float64) time.Duration { return time.Duration(math.Round(seconds * 1e9)) }

func outcome(report api.Report) string {
	text := "an accept"
	if !report.Valid {
		text = "a rejection"
	}
	if report.Reason != "" {
		text += " for " + string(report.Reason)
	}
	if report.Position != nil {
		text += fmt.Sprintf(" at position %d", *report.Position)
	}
	if report.Auxiliary != nil {
		text += fmt.Sprintf(" of auxiliary chain %d", *report.Auxiliary)
	}
	return text
}
