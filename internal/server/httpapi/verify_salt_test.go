package httpapi_test

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/audit/evidence"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/ledger"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

var (
	salt      = receipt.Salt(receipt.Sum([]byte("a salt")))
	asPrompt  = Object{"expect.event": "input"}
	withSalt  = Object{"output_salt": salt}
	byPieces  = Object{"expect.binding_scope": "per_n_tokens"}
	retaining = Object{"retain": true}
)

func (s *site) prompt() *Receipt { return s.root(Input(), Releasing("yes"), Salted(salt.String())) }

// retained returns the content of a receipt that anyone has had kept.
func (s *site) retained(r *Receipt) (ledger.Content, bool) {
	id := receipt.Hash(must.Get(hex.DecodeString(r.ID)))
	contents := must.Get(ledger.RetainedContents(s.t.Context(), s.API.Reads, &auth.Principal{Role: api.RoleAdmin}, []receipt.Hash{id}))
	content, found := contents[id]
	return content, found
}

func TestNoVerdictOrEvidenceHelpsToGuessSaltedContent(t *testing.T) {
	s := newSite(t)
	digest, weakSalt := receipt.Sum([]byte("yes")), receipt.Salt{}
	for name, c := range map[string]struct {
		request Object
		want    api.Reason
		matches bool
	}{
		"the bytes":              {s.prompt().Request(asPrompt, withSalt), accepted, true},
		"the digest":             {s.prompt().Request(asPrompt, withSalt, Object{"output": Absent, "output_sha256": digest}), accepted, true},
		"an earlier check fails": {s.prompt().Tampered(Set("system_id", "x")).Request(withSalt), api.SignatureInvalid, true},
		"no salt":                {s.prompt().Request(asPrompt), api.OutputMismatch, false},
		"no salt, and malformed": {s.prompt().Tampered(Set("nonce", 1)).Request(), api.MalformedReceipt, false},
		"a guessable salt":       {s.prompt().Request(asPrompt, Object{"output_salt": weakSalt}), api.OutputMismatch, false},
		"an unsalted receipt":    {s.root().Request(withSalt, Object{"output": "yes"}), api.OutputMismatch, false},
	} {
		verdict := wantVerdict(s.billing, c.request, c.want)
		file := s.billing.Do("GET", "/verdicts/"+verdict.ID.String()+"/evidence", nil).Want(200).Body
		said := append(s.billing.Do("POST", "/inspect", c.request).Want(200).Body, file...)
		for _, secret := range []string{digest.String(), salt.String(), weakSalt.Hash(digest).String()} {
			if bytes.Contains(said, []byte(secret)) {
				t.Errorf("%s: the report or the evidence holds %s", name, secret)
			}
		}
		proven, err := must.Get(evidence.Parse(file)).Check(s.API.Translog.Key)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if err := proven.CheckOutput(digest, &salt); (err == nil) != c.matches {
			t.Errorf("%s: checking the output gives %v", name, err)
		}
		if proven.CheckOutput(digest, nil) == nil || proven.CheckOutput(digest, &weakSalt) == nil || proven.CheckOutput(salt.Hash(digest), nil) == nil {
			t.Errorf("%s: the output passes without its salt", name)
		}
	}
}

func TestASaltIsKeptOnlyWithItsContent(t *testing.T) {
	s := newSite(t)
	prompt := s.prompt()
	answer := s.Sign(s.acme, prompt, receipt.LinkedList, Answer(0), Releasing("ok"))
	outputs := Object{"output": Absent, "outputs_hex": []string{"796573", "6f6b"}}
	wantProblem(t, s.billing.Do("POST", "/verify", answer.Request(outputs, Object{"output_salts": []any{salt}})), 400, "one entry for each")
	wantProblem(t, s.billing.Do("POST", "/verify", answer.Request(Object{"output_salts": []any{salt, nil}})), 400, "goes with outputs_hex")
	wantProblem(t, s.billing.Do("POST", "/inspect", answer.Request(withSalt, Object{"output": Absent})), 400, "needs the output")
	wantVerdict(s.billing, answer.Request(outputs, retaining), api.OutputMismatch)
	wantVerdict(s.billing, answer.Request(outputs, retaining, Object{"output_salts": []any{salt, nil}}), accepted)

	streamed := s.prompt()
	s.postForm(form("bundle", bundleOf(streamed), "output", "yes", "output_salt", string(JSON(salt)), "expect", `{"event":"input"}`, "retain", "true")).Want(200)
	deposited := s.prompt()
	s.billing.Do("POST", "/receipts", deposited.Request(retaining)).Want(422)
	s.billing.Do("POST", "/receipts", deposited.Request(retaining, withSalt)).Want(201)
	for _, r := range []*Receipt{prompt, streamed, deposited} {
		if content, _ := s.retained(r); string(content.Bytes) != "yes" || content.Salt == nil || *content.Salt != salt {
			t.Errorf("the prompt is kept as %+v", content)
		}
	}
	if content, _ := s.retained(answer); string(content.Bytes) != "ok" || content.Salt != nil {
		t.Errorf("the answer is kept as %+v", content)
	}
}

func TestAReportSaysWhetherTheOutputWasChecked(t *testing.T) {
	s := newSite(t)
	side := s.Sign(s.bolt, nil, receipt.LinkedList)
	join := Object{"bundle.auxiliary_chains": [][]*Receipt{side.Chain()}}
	leaf := s.root(Set("depends_on", []string{side.ID}))
	if report := s.inspect(leaf.Request(join, Object{"output": Absent})); !report.Valid || report.OutputChecked {
		t.Errorf("without an output, got %+v", report)
	}
	for _, c := range []struct {
		request Object
		reason  api.Reason
		checked bool
	}{
		{leaf.Tampered(Set("system_id", "x")).Request(join), api.SignatureInvalid, false},
		{leaf.Request(join, Object{"output": "other"}), api.OutputMismatch, true},
		{leaf.Request(join), accepted, true},
	} {
		verdict := wantVerdict(s.billing, c.request, c.reason)
		for _, report := range []api.Report{s.inspect(c.request), verdict.Report()} {
			if report.OutputChecked != c.checked || string(JSON(report.JoinedDeployers)) != `["bolt"]` {
				t.Errorf("%q: got %+v", c.reason, report)
			}
		}
	}
}
