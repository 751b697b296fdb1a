package service_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/service"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func (s *site) storedBytes(id fmt.Stringer) (size int) {
	s.t.Helper()
	const query = "SELECT octet_length(packed) FROM verdicts WHERE id = $1::text::uuid"
	if err := s.db.QueryRow(s.t.Context(), query, id.String()).Scan(&size); err != nil {
		s.t.Fatal(err)
	}
	return size
}

func TestNoPartOfARejectionGrowsWithTheRequest(t *testing.T) {
	s := newSite(t)
	name := func(i int) string { return fmt.Sprintf("%0256d", i) }
	var (
		unsigned, zeros, auxiliary []any
		names, outputs, ids        []string
	)
	for i := range receipt.MaxReceipts {
		r := s.Sign(s.acme, nil, receipt.LinkedList).Tampered(Set("deployer", name(i)), Set("system_id", name(i)))
		unsigned = append(unsigned, r)
		zeros = append(zeros, 0)
		names = append(names, name(i))
		outputs = append(outputs, "00")
	}
	for i := range 500 {
		r := s.sign(nil, Set("deployer", name(i)))
		auxiliary = append(auxiliary, []any{r})
		ids = append(ids, r.ID)
	}
	for what, request := range map[string]Object{
		"unsigned receipts":  {"bundle": Object{"chain": unsigned}, "output": ""},
		"outputs":            {"bundle": Object{"chain": zeros}, "outputs_hex": outputs},
		"expected deployers": s.sign(nil).Request(Object{"expect": Object{"deployers": names, "allowed_deployers": names}}),
		"joined deployers":   {"bundle": Object{"chain": []any{s.sign(nil, Set("depends_on", ids[:64]))}, "auxiliary_chains": auxiliary}, "output": ""},
	} {
		verdict := servertest.Decode[api.Verdict](s.billing.Do("POST", "/verify", request), 422)
		if size := s.storedBytes(verdict.ID); size > 40<<10 || len(verdict.JoinedDeployers) > 32 {
			t.Errorf("%s: %d bytes and %d joined deployers were stored", what, size, len(verdict.JoinedDeployers))
		}
		s.billing.Do("GET", "/verdicts/"+verdict.ID.String()+"/evidence", nil).Want(200)
	}
	for position, want := range map[int]int{0: 1, receipt.MaxReceipts / 2: 0, receipt.MaxReceipts - 1: 1} {
		page := servertest.Decode[api.Page[api.Verdict]](s.billing.Do("GET", "/verdicts?system_id="+name(position), nil), 200)
		if len(page.Items) != want {
			t.Errorf("the claims at position %d match %d verdicts, want %d", position, len(page.Items), want)
		}
	}
}

func TestALongRejectedChainKeepsItsPositions(t *testing.T) {
	s := newSite(t)
	var leaf *Receipt
	for range 100 {
		leaf = s.sign(leaf)
	}
	chain := leaf.Chain()
	broken := slices.Clone(chain)
	broken[50] = broken[50].Tampered(Set("system_id", "changed"))
	verdict := s.want(api.SignatureInvalid, s.billing.Do("POST", "/verify", RequestFor(broken...)))
	if len(verdict.Chain) != 100 || verdict.Chain[50].SystemID != "changed" || verdict.Chain[99].ReceiptID.String() != leaf.ID || verdict.Chain[30] != (api.Link{}) {
		t.Errorf("got the links %v", verdict.Chain)
	}
	if slices.Contains(s.want(accepted, s.billing.Do("POST", "/verify", leaf.Request())).Chain, api.Link{}) {
		t.Error("an accept lacks a link")
	}
}

func TestPastItsBudgetAConsumersRejectionsAreNotStored(t *testing.T) {
	var ahead atomic.Int64
	s := newSite(t, func(config *server.Config) {
		config.RejectionBudget = 10_000
		config.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	})
	spent := s.sign(nil).Request()
	s.want(accepted, s.billing.Do("POST", "/verify", spent))
	stored := 1
	for s.billing.Do("POST", "/verify", spent).Want(422, 429).Status == 422 {
		stored++
		if stored > 10 {
			t.Fatal("the budget does not run out")
		}
	}
	wrong := s.sign(s.sign(nil)).Request(Object{"output": "other"})
	if problem := servertest.Decode[api.Problem](s.billing.Do("POST", "/verify", wrong), 429); !strings.Contains(problem.Detail, "output_mismatch") {
		t.Errorf("the reason is missing from %q", problem.Detail)
	}
	batch := bytes.Join([][]byte{JSON(spent), JSON(s.sign(nil).Request()), JSON(wrong)}, []byte("\n"))
	lines := bytes.Split(s.billing.Do("POST", "/verify/batch", batch, "Content-Type", "application/x-ndjson").Want(200).Body, []byte("\n"))
	for i, want := range []string{`429,"detail":"rejected as nonce_replayed`, `"accepted":true`, `429,"detail":"rejected as output_mismatch`} {
		if !bytes.Contains(lines[i], []byte(want)) {
			t.Errorf("line %d is %s, want %s", i, lines[i], want)
		}
	}
	// This replica has not yet seen the key, so it first judges the request to be a rejection.
	key := s.NewKey("bolt")
	s.Another().Admin.Do("POST", "/admin/keys", Object{"deployer": "bolt", "public_key": key.PublicKey}).Want(201)
	s.want(accepted, s.billing.Do("POST", "/verify", s.under(key)))
	if got := s.count("verdicts"); got != stored+2 {
		t.Errorf("%d verdicts are stored, want %d", got, stored+2)
	}
	s.want(api.OutputMismatch, s.Admin.Enrol("other", api.RoleConsumer).Do("POST", "/verify", wrong))
	ahead.Store(int64(30 * time.Minute))
	s.want(api.NonceReplayed, s.billing.Do("POST", "/verify", spent))
}

func TestTheDefaultBudgetHoldsFiftyThousandOrdinaryRejections(t *testing.T) {
	const scale = 1000
	s := newSite(t, func(config *server.Config) { config.RejectionBudget = service.DefaultRejectionBudget / scale })
	keys := []*Key{s.acme, s.pin("bolt")}
	var leaf *Receipt
	for i := range 5 {
		leaf = s.Sign(keys[i%2], leaf, receipt.SignedDAG)
	}
	for range 50_000 / scale {
		s.want(api.OutputMismatch, s.billing.Do("POST", "/verify", leaf.Request(Object{"output": "other"})))
	}
}

func TestARetryMayBringAnotherSealOfItsDraft(t *testing.T) {
	s := newSite(t)
	leaf := s.Sign(s.pin("bolt"), s.sign(nil), receipt.SignedDAG)
	key := Object{"idempotency_key": "k"}
	first := s.want(accepted, s.billing.Do("POST", "/verify", leaf.Request(key)))
	if again := s.want(accepted, s.billing.Do("POST", "/verify", leaf.SealedBy(s.pin("bolt")).Request(key))); again.ID != first.ID {
		t.Errorf("the retry got verdict %s, want %s", again.ID, first.ID)
	}
}

func TestARequestThatCostsTooMuchGetsNoVerdict(t *testing.T) {
	s := newSite(t)
	var notary []*Key
	for range 100 {
		notary = append(notary, s.pin("notary"))
	}
	keys := []*Key{s.acme, s.pin("bolt")}
	leaf := s.sign(nil)
	for i := range 200 {
		signer := keys[(i+1)%2]
		leaf = s.Sign(signer, leaf, receipt.SignedDAG, CoSignedBy(leaf.Key, signer, notary[i%len(notary)]))
	}
	s.billing.Do("POST", "/verify", leaf.Request()).Want(413)
	batch := slices.Concat(JSON(leaf.Request()), []byte("\n"), JSON(s.sign(nil).Request()))
	for _, path := range []string{"/inspect/batch", "/verify/batch"} {
		first, second, _ := strings.Cut(string(s.billing.Do("POST", path, batch, "Content-Type", "application/x-ndjson").Want(200).Body), "\n")
		if !strings.Contains(first, `"status":413`) || !strings.Contains(second, `"reason":null`) {
			t.Errorf("%s gave %.200s and %.200s", path, first, second)
		}
	}
	if got := s.count("verdicts"); got != 1 {
		t.Errorf("%d verdicts are stored, want 1", got)
	}
}
