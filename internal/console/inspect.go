package console

import (
	"cmp"
	"io"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/submission"
	"github.com/verifierd/verifierd/internal/verify"
)

func showInspect(v *visit) error { return v.render("inspect", "Inspect a bundle", nil) }

func inspect(v *visit) (err error) {
	if err := v.admitted.Snapshot.Stopped; err != nil {
		return err
	}
	pasted := strictjson.TrimBOM([]byte(v.field("bundle")))
	if len(pasted) > maxFormBytes {
		v.Form.Del("bundle") // too large to send back for editing
	}
	if err := v.admitted.HoldWork(pasted); err != nil {
		return err
	}
	var f *finding
	v.api.Service.Compute(v.r.Context(), v.Caller, "judge", func() {
		var sub *submission.Submission
		if sub, err = v.submission(pasted); err == nil {
			report := v.api.Service.Inspect(v.admitted.Snapshot, sub)
			leftOut := map[int]bool{outputCheck: len(sub.Outputs) == 0, expectationCheck: sub.Expect == nil, replayCheck: true}
			f = v.finding(report, sub.Bundle, failedPlace(&report), 0, leftOut)
		}
	})
	if err != nil {
		return err
	}
	return v.render("inspect", "Inspect a bundle", f)
}

// submission reads a pasted bundle, or a whole request. The output comes as a
// file, because a browser changes the line ends of pasted text.
func (v *visit) submission(pasted []byte) (*submission.Submission, error) {
	if len(pasted) == 0 {
		return nil, badRequest("paste a bundle first")
	}
	var members struct {
		Bundle jsontext.Value `json:"bundle"`
	}
	if err := strictjson.Unmarshal(pasted, new(jsontext.Value)); err != nil {
		return nil, badRequest("what was pasted is not JSON: %v", err)
	}
	if json.Unmarshal(pasted, &members) != nil || members.Bundle == nil {
		pasted = slices.Concat([]byte(`{"bundle":`), pasted, []byte("}"))
	}
	sub, err := submission.Parse(pasted, verify.Inspect)
	if err != nil {
		return nil, err
	}
	at, err := v.optionalTime("at")
	if err != nil {
		return nil, err
	}
	sub.At = cmp.Or(at, sub.At)
	if file, _, missing := v.r.FormFile("output"); missing == nil {
		if sub.Outputs != nil {
			return nil, badRequest("the pasted request has an output already: leave out the file")
		}
		content, err := io.ReadAll(file)
		sub.Outputs = []verify.Output{verify.OutputOf(len(sub.Bundle.Chain)-1, content)}
		return sub, err
	}
	return sub, nil
}
