package console

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

func showInspect(v *visit) error { return v.renderInspection(nil) }

// renderInspection lets the browser keep the page for Back, which would otherwise lose both the
// form and its result. Nothing is stored here to show them from.
func (v *visit) renderInspection(f *finding) error {
	v.w.Header().Set("Cache-Control", "private, no-cache")
	return v.render("inspect", "Inspect a bundle", f)
}

func inspect(v *visit) error {
	// Both are read first, so that the form keeps each whatever else is wrong.
	output, outputErr := v.chosenOutput()
	pasted, err := v.chosenBundle()
	if err := cmp.Or(outputErr, err); err != nil {
		return err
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
	return v.renderInspection(f)
}

// submission parses a text that is either a bundle or a whole request.
func (v *visit) submission(pasted []byte, output *verify.Output) (*submission.Submission, error) {
	if len(pasted) == 0 {
		return nil, badRequest("paste a bundle, or choose its file")
	}
	var members struct {
		Bundle jsontext.Value `json:"bundle"`
	}
	if err := strictjson.Unmarshal(pasted, new(jsontext.Value)); err != nil {
		return nil, badRequest("the bundle is not JSON: %v", err)
	}
	if json.Unmarshal(pasted, &members) != nil || members.Bundle == nil {
		pasted = slices.Concat([]byte(`{"bundle":`), pasted, []byte("}"))
	}
	sub, err := submission.Parse(pasted, verify.Inspect)
	if err != nil {
		return nil, err
	}
	at, err := v.optionalPastTime("at")
	if err != nil {
		return nil, badRequest("“As of” %s", strings.TrimPrefix(err.Error(), "at "))
	}
	sub.At = cmp.Or(at, sub.At)
	if output != nil {
		if sub.Outputs != nil {
			return nil, badRequest("the pasted request has an output already: remove it, or leave out the other")
		}
		output.Position = len(sub.Bundle.Chain) - 1
		sub.Outputs = []verify.Output{*output}
	}
	return sub, v.addSalt(sub)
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
		return badRequest("a salt needs the output that it salts: choose its file, or type it")
	}
	leaf := &sub.Outputs[len(sub.Outputs)-1]
	if leaf.Salt != nil && *leaf.Salt != salt {
		return badRequest("the pasted request has another salt: leave out one of them")
	}
	leaf.Salt = &salt
	return nil
}
