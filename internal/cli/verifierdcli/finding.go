package verifierdcli

import (
	"errors"
	"fmt"
	"iter"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/receipt"
)

// A finding is the result of verifying, inspecting or offline-checking one request.
type finding struct {
	api.Report
	verdict *api.Verdict // It is nil unless the service recorded a verdict.
	caveat  string       // Without a verdict, this says what was not checked.
}

// A judge yields a finding or an error for each request, in order.
type judge func(requests []api.Request) iter.Seq2[finding, error]

func verdictFinding(accept *client.Accept, err error) (finding, error) {
	if err != nil {
		return rejectionFinding(err)
	}
	return finding{Report: accept.Report(), verdict: &accept.Verdict}, nil
}

func reportFinding(report *api.Report, err error) (f finding, _ error) {
	if err == nil {
		f.Report = *report
	} else {
		f, err = rejectionFinding(err)
	}
	f.caveat = "Replay, the audience and the leaf's event were not checked, and nothing was recorded."
	return f, err
}

func rejectionFinding(err error) (finding, error) {
	if rejection, ok := errors.AsType[*client.Rejection](err); ok {
		return finding{Report: rejection.Report, verdict: rejection.Verdict}, nil
	}
	return finding{}, err
}

func findings[T any](answers iter.Seq2[T, error], convert func(T, error) (finding, error)) iter.Seq2[finding, error] {
	return func(yield func(finding, error) bool) {
		for answer, err := range answers {
			if !yield(convert(answer, err)) {
				return
			}
		}
	}
}

const (
	// outputNotChecked goes on the same line as any "valid" or "PROVEN" that is not about given bytes.
	outputNotChecked = "THE OUTPUT WAS NOT CHECKED"
	// replayed stands in place of "accepted" for an earlier accept that was given again.
	replayed        = "replayed"
	replayedMeaning = "an earlier accept, given again under the same idempotency key"
)

func (f finding) isReplayed() bool { return f.Valid && f.verdict != nil && f.verdict.Replayed }

// word returns the outcome as it is printed. It never says "accepted" unless the replay
// check ran, and never says just "valid" unless the output was checked.
func (f finding) word() string {
	switch {
	case f.isReplayed():
		return replayed
	case f.verdict != nil && f.Valid:
		return "accepted"
	case f.verdict != nil:
		return "rejected"
	case f.Valid && !f.OutputChecked:
		return "valid receipts, but " + outputNotChecked
	case f.Valid:
		return "valid"
	}
	return "invalid"
}

func (f finding) headline() string {
	if f.isReplayed() {
		return replayed + ": " + replayedMeaning
	}
	if f.Valid {
		return f.word()
	}
	where := ""
	if f.Position != nil {
		where = fmt.Sprintf(" at position %d", *f.Position)
	}
	if f.Auxiliary != nil {
		where += fmt.Sprintf(" of auxiliary chain %d", *f.Auxiliary)
	}
	return fmt.Sprintf("%s: %s%s: %s", f.word(), f.Reason, where, f.Detail)
}

// value is the finding for --json, with its line's number if it came in a batch.
func (f finding) value(line int) any {
	if f.verdict != nil {
		return struct {
			Line int `json:"line,omitzero"`
			*api.Verdict
		}{line, f.verdict}
	}
	return struct {
		Line int `json:"line,omitzero"`
		api.Report
		ReplayChecked bool `json:"replay_checked"`
	}{Line: line, Report: f.Report}
}

func (f finding) footer() string {
	v := f.verdict
	switch {
	case v == nil:
		return f.caveat
	case v.Accepted && v.Segment != nil && (v.Segment.Index > 0 || !v.Segment.Final):
		return fmt.Sprintf("verdict %s for %s, on segment %d alone of session %s (final: %s)",
			v.ID, v.Consumer, v.Segment.Index, v.Segment.SessionID, yesNo(v.Segment.Final))
	case v.Reason == api.NonceReplayed:
		return fmt.Sprintf("verdict %s for %s, which first accepted this in verdict %s", v.ID, v.Consumer, v.FirstVerdictID)
	}
	return fmt.Sprintf("verdict %s for %s", v.ID, v.Consumer)
}

// showFinding prints a finding, and returns errNo if the chain did not pass.
func (p printer) showFinding(f finding, bundle *receipt.Bundle) (err error) {
	if p.asJSON {
		err = p.json(f.value(0))
	} else {
		err = errors.Join(p.linef("%s", f.headline()), p.drawReport(f.Report, bundle.AuxiliaryChains), p.linef("%s", f.footer()))
	}
	if err == nil && !f.Valid {
		return errNo
	}
	return err
}
