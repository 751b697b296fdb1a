package console

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

func showInspect(v *visit) error { return v.render("inspect", "Inspect a bundle", nil) }

func inspect(v *visit) error {
	// This comes first, so that the form keeps the output whatever else is wrong.
	output, err := v.chosenOutput()
	if err != nil {
		return err
	}
	pasted := strictjson.TrimBOM([]byte(v.field("bundle")))
	if len(pasted) > maxFormBytes {
		v.Form.Del("bundle") // It is too large to send back for editing.
	}
	const formCopies = 3 // Parsing the form copies the body this many times.
	if err := v.admitted.Ticket.HoldWork(submission.Cost(pasted) + formCopies*v.formBytes); err != nil {
		return err
	}
	var f *finding
	v.api.Service.Compute(v.r.Context(), v.Caller, "judge", func() {
		var sub *submission.Submission
		sub, err = v.submission(pasted, output)
		if err != nil {
			return
		}
		var report api.Report
		report, err = v.api.Service.InspectOne(v.Caller, v.admitted.Snapshot, sub)
		if err != nil {
			return
		}
		skipped := map[api.Check]bool{
			api.CheckOutput: len(sub.Outputs) == 0, api.CheckExpectation: sub.Expect == nil, api.CheckReplay: true,
			checkPolicies: len(v.admitted.Snapshot.PoliciesFor(v.Caller.Name)) == 0,
		}
		f = v.finding(report, sub.Bundle, failedLocation(&report), 0, skipped)
	})
	if err != nil {
		return err
	}
	return v.render("inspect", "Inspect a bundle", f)
}

// submission parses the pasted text, which is either a bundle or a whole request. The
// output is uploaded as a file, because a browser changes the line endings of pasted text.
func (v *visit) submission(pasted []byte, output *verify.Output) (*submission.Submission, error) {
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
	if output != nil {
		if sub.Outputs != nil {
			return nil, badRequest("the pasted request has an output already: remove it, or leave out the file")
		}
		output.Position = len(sub.Bundle.Chain) - 1
		sub.Outputs = []verify.Output{*output}
	}
	return sub, v.addSalt(sub)
}

// chosenOutput returns the file that was chosen, now or for the last inspection,
// or nil if there is none. A page cannot fill in a file field, so the form carries
// the file's digest from one submission to the next.
func (v *visit) chosenOutput() (*verify.Output, error) {
	const previous = "previous_output"
	file, _, err := v.r.FormFile("output")
	if err == nil {
		content, err := io.ReadAll(file)
		if err != nil {
			return nil, fmt.Errorf("reading the output file: %w", err)
		}
		output := verify.OutputOf(0, content)
		v.Form.Set(previous, output.SHA256.String())
		return &output, nil
	}
	if !v.Form.Has(previous) {
		return nil, nil
	}
	var output verify.Output
	if output.SHA256.UnmarshalText([]byte(v.field(previous))) != nil {
		return nil, badRequest("the digest of the previous output is damaged: choose the file again")
	}
	return &output, nil
}

// addSalt adds the salt from the form, if there is one, to the leaf's output.
func (v *visit) addSalt(sub *submission.Submission) error {
	text := v.field("output_salt")
	if text == "" {
		return nil
	}
	var salt receipt.Salt
	if salt.UnmarshalText([]byte(text)) != nil {
		return badRequest("the salt must be 64 hex digits")
	}
	if len(sub.Outputs) == 0 {
		return badRequest("a salt needs the output that it salts: choose its file")
	}
	leaf := &sub.Outputs[len(sub.Outputs)-1]
	if leaf.Salt != nil && *leaf.Salt != salt {
		return badRequest("the pasted request has another salt: leave out one of them")
	}
	leaf.Salt = &salt
	return nil
}
