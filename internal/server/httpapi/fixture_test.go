package httpapi_test

import (
	"bytes"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A site is a replica with two deployers and a consumer.
type site struct {
	*servertest.Server
	*Issuer
	t          *testing.T
	acme, bolt *Key
	billing    *servertest.Caller
}

func newSite(t *testing.T, edits ...func(*server.Config)) *site {
	t.Helper()
	s := &site{Server: servertest.Start(t, edits...), Issuer: New(1, time.Now()), t: t}
	s.acme, s.bolt, s.billing = s.pin("acme"), s.pin("bolt"), s.Admin.Enrol("billing", api.RoleConsumer)
	return s
}

func pinning(key *Key) Object { return Object{"deployer": key.Deployer, "public_key": key.PublicKey} }

func keyPath(key *Key) string { return "/admin/keys/" + key.KeyID.String() }

func (s *site) pin(deployer string) *Key {
	s.t.Helper()
	key := s.NewKey(deployer)
	s.Admin.Do("POST", "/admin/keys", pinning(key)).Want(http.StatusCreated)
	return key
}

func (s *site) revoke(key *Key) api.Key {
	s.t.Helper()
	return servertest.Decode[api.Key](s.Admin.Do("POST", keyPath(key)+"/revoke", Object{"reason": "leaked"}), http.StatusOK)
}

func (s *site) root(edits ...Edit) *Receipt { return s.Sign(s.acme, nil, receipt.LinkedList, edits...) }

func (s *site) child(parent *Receipt, edits ...Edit) *Receipt {
	return s.Sign(s.bolt, parent, receipt.SignedDAG, edits...)
}

// leaf returns a new chain from acme to bolt.
func (s *site) leaf(edits ...Edit) *Receipt { return s.child(s.root(), edits...) }

const accepted api.Reason = ""

// wantVerdict verifies a request, and checks the status that goes with the reason.
func wantVerdict(c *servertest.Caller, request any, want api.Reason, headers ...string) api.Verdict {
	c.T.Helper()
	status := http.StatusUnprocessableEntity
	if want == accepted {
		status = http.StatusOK
	}
	verdict := servertest.Decode[api.Verdict](c.Do("POST", "/verify", request, headers...), status)
	if verdict.Reason != want {
		c.T.Fatalf("got %q (%s), want %q", verdict.Reason, verdict.Detail, want)
	}
	return verdict
}

func wantProblem(t *testing.T, reply *servertest.Reply, status int, detail string) {
	t.Helper()
	var problem api.Problem
	if json.Unmarshal(reply.Body, &problem) != nil || reply.Status != status || problem.Status != status || !strings.Contains(problem.Detail, detail) || len(reply.Body) > 1000 {
		t.Errorf("got %d %.1000s, want %d and a short problem with %q", reply.Status, reply.Body, status, detail)
	}
}

func ndjson(requests ...any) (body []byte) {
	for _, request := range requests {
		line, isText := request.(string)
		if !isText {
			line = string(JSON(request))
		}
		body = append(append(body, line...), '\n')
	}
	return body
}

// outcomesOf sums up each line of a batch's answer as ok, a reason, or a problem's title.
func outcomesOf(t *testing.T, reply *servertest.Reply) (outcomes []string) {
	t.Helper()
	for line := range bytes.Lines(reply.Want(http.StatusOK).Body) {
		var answer struct {
			Accepted, Valid bool
			Reason, Title   string
		}
		if err := json.Unmarshal(line, &answer, json.MatchCaseInsensitiveNames(true)); err != nil {
			t.Fatal(err)
		}
		if answer.Accepted || answer.Valid {
			answer.Reason += "ok"
		}
		outcomes = append(outcomes, answer.Reason+answer.Title)
	}
	return outcomes
}
