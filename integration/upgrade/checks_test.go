package upgrade_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/audit"
	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func (s *site) as(caller string) *servertest.Caller {
	return &servertest.Caller{T: s.t, URL: s.server.URL, Token: s.Tokens[caller]}
}

func (s *site) checkReads() {
	for _, read := range s.Reads {
		reply := s.as(read.Caller).Do("GET", read.Path, nil)
		if reply.Status != read.Status {
			s.t.Errorf("GET %s: got %d, but the release gave %d: %.300s", read.Path, reply.Status, read.Status, reply.Body)
			continue
		}
		if read.Body == nil {
			continue
		}
		released, today := decodeObject(read.Body), decodeObject(reply.Body)
		if read.Grows { // Lists are newest first, so the release's items come last.
			items := today["items"].([]any)
			today["items"] = items[max(0, len(items)-len(released["items"].([]any))):]
		}
		if err := checkKept(released, today); err != nil {
			s.t.Errorf("GET %s: %v", read.Path, err)
		}
	}
}

// checkPastVerdicts reads and proves each one, also those whose leaves the release never signed.
func (s *site) checkPastVerdicts() {
	logKey := s.currentLogKey()
	file := filepath.Join(s.t.TempDir(), "evidence.json")
	for _, past := range s.Verdicts {
		stored := s.as("billing").Do("GET", "/verdicts/"+past.ID, nil).Want(200)
		if err := checkKept(decodeObject(past.Answer), decodeObject(stored.Body)); err != nil {
			s.t.Errorf("%s: %v", past.Name, err)
		}
		must.Do(os.WriteFile(file, s.awaitEvidence(past.ID), 0o600))
		s.checkEvidence(past, file, logKey)
	}
}

func (s *site) awaitEvidence(verdictID string) []byte {
	var reply *servertest.Reply
	faulttest.Await(s.t, "the verdict to be signed", func() bool {
		reply = s.as("admin").Do("GET", "/verdicts/"+verdictID+"/evidence", nil)
		return reply.Status != 503
	})
	return reply.Want(200).Body
}

func (s *site) checkEvidence(past pastVerdict, file, logKey string) {
	printed, err := binarytest.Command(s.t, "verifierd", "evidence", "check", file, "--log-key", logKey, "--json").CombinedOutput()
	if err != nil {
		s.t.Errorf("%s is not proven: %v: %s", past.Name, err, printed)
		return
	}
	if err := checkKept(decodeObject(past.Answer), decodeObject(printed)["verdict"]); err != nil {
		s.t.Errorf("%s: the evidence proves another verdict: %v", past.Name, err)
	}
}

// fencedOutcomes are those that a restore turns into predates_restore, for a leaf that was never accepted.
var fencedOutcomes = []api.Reason{accepted, api.SegmentOutOfOrder, api.FanoutExceeded}

func (s *site) checkProbes() {
	for _, probe := range s.Probes {
		want := probe.Want
		if s.restored && probe.Earlier == "" && slices.Contains(fencedOutcomes, want) {
			want = api.PredatesRestore
		}
		verdict := servertest.Decode[api.Verdict](s.as(probe.Caller).Do("POST", "/verify", []byte(probe.Request)), 200, 422)
		if verdict.Reason != want {
			s.t.Errorf("%s: got %q (%s), want %q", probe.Name, verdict.Reason, verdict.Detail, want)
		}
		if probe.Earlier != "" && probe.Earlier != verdict.ID.String() && probe.Earlier != verdict.FirstVerdictID.String() {
			s.t.Errorf("%s: the answer does not name the release's verdict %s", probe.Name, probe.Earlier)
		}
	}
}

func (s *site) checkNewAccept(signer *attest.Signer) {
	chain := must.Get(signer.Sign(s.t.Context(), attest.Statement{System: "agent", Output: []byte("new")}))
	verdict := s.as("billing").Verify(chain, "new")
	if !verdict.Accepted {
		s.t.Fatalf("a new leaf got %q (%s)", verdict.Reason, verdict.Detail)
	}
	s.awaitEvidence(verdict.ID.String())
}

func (s *site) checkAudit(flags ...string) {
	var report audit.Report
	must.Do(json.Unmarshal([]byte(s.verifierd(append([]string{"audit", "--json", "--log-key", s.currentLogKey()}, flags...)...)), &report))
	if !report.Clean || report.Verdicts <= int64(len(s.Verdicts)) {
		s.t.Errorf("the audit must be clean, and cover the release's %d verdicts and the new ones: %+v", len(s.Verdicts), report)
	}
}

func decodeObject(text jsontext.Value) (object map[string]any) {
	must.Do(json.Unmarshal(text, &object))
	return object
}

// checkKept returns an error unless today's JSON value is the released one, apart from members that objects have gained.
func checkKept(released, today any) error {
	switch released := released.(type) {
	case map[string]any:
		object, _ := today.(map[string]any)
		for name, member := range released {
			kept, present := object[name]
			if !present {
				return fmt.Errorf("%s is missing", name)
			}
			if err := checkKept(member, kept); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	case []any:
		items, isArray := today.([]any)
		if !isArray || len(items) != len(released) {
			return fmt.Errorf("got %.200s, but the release gave %d items", fmt.Sprint(today), len(released))
		}
		for i := range released {
			if err := checkKept(released[i], items[i]); err != nil {
				return fmt.Errorf("item %d: %w", i, err)
			}
		}
	default:
		if released != today {
			return fmt.Errorf("got %v, but the release gave %v", today, released)
		}
	}
	return nil
}
