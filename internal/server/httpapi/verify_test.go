package httpapi_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func (s *site) stored(verdict api.Verdict) api.StoredVerdict {
	s.t.Helper()
	return servertest.Decode[api.StoredVerdict](s.Admin.Do("GET", "/verdicts/"+verdict.ID.String(), nil), 200)
}

func (s *site) inspect(request any) api.Report {
	s.t.Helper()
	return servertest.Decode[api.Report](s.billing.Do("POST", "/inspect", request), 200)
}

// The last two modes are for a pooler that keeps no prepared statements.
func TestEveryKindOfStateIsKeptInEachQueryMode(t *testing.T) {
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			s := newSite(t, func(c *server.Config) { c.DatabaseURL += "&default_query_exec_mode=" + mode })
			consumer := s.Admin.Enrol(`a"b\c,{NULL}'é`, api.RoleConsumer)
			root := s.root(Set("max_children", 1))
			first := s.child(root, Segment("chat", nil, false), Releasing("\x00'\\"))
			second := s.child(root, Segment("chat", first, true), Releasing(""))

			wantVerdict(consumer, second.Request(byPieces), api.SegmentOutOfOrder)
			verdict := wantVerdict(consumer, first.Request(byPieces, Object{"retain": true, "idempotency_key": "job"}), accepted)
			if again := wantVerdict(consumer, first.Request(byPieces), accepted, "Idempotency-Key", "job"); again.ID != verdict.ID {
				t.Errorf("the retry got verdict %s, want %s", again.ID, verdict.ID)
			}
			if last := wantVerdict(consumer, second.Request(byPieces, Object{"retain": true}), accepted); !last.Segment.Final || verdict.Segment.Final {
				t.Errorf("got the segments %+v and %+v", verdict.Segment, last.Segment)
			}
			wantVerdict(consumer, second.Request(byPieces), api.NonceReplayed)
			wantVerdict(consumer, s.child(root).Request(), api.FanoutExceeded)
			if stored := s.stored(verdict); stored.Consumer != consumer.Name || stored.Receipts.Leaf().ID.String() != first.ID {
				t.Errorf("got %+v", stored)
			}

			deposit := s.root()
			consumer.Do("POST", "/receipts", deposit.Request()).Want(201)
			consumer.Do("POST", "/receipts", s.root(Set("created_at", "0000-01-01T00:00:00+23:59"), Set("expires_at", "0000-01-01T00:00:01+23:59")).Request()).Want(201)
			wantVerdict(consumer, s.root(Set("nonce", deposit.Payload["nonce"])).Request(), api.NonceConflict)
			wantVerdict(consumer, deposit.Request(), accepted)
			s.revoke(s.acme)
			wantVerdict(consumer, s.root().Request(), api.KeyRevoked)
		})
	}
}

func TestAwkwardBytesVerifyAndReadBackVerifiable(t *testing.T) {
	s := newSite(t)
	for _, edit := range []Edit{
		All(V2, Set("system_id", "é 日本 😀 <&> \u2028 \u007f")),
		Set("system_id", `=cmd|'; DROP TABLE verdicts; --<script>\u0000`+"\u009b31m"),
		Set("attributes", jsontext.Value(`{"a":10.0,"b":1e-7,"c":-0,"d":{},"e":null,"f":"\u0000","g":1e300}`)),
		Set("created_at", s.Now.In(time.FixedZone("", 19800)).Format("2006-01-02T15:04:05")+".123456789+05:30"),
	} {
		leaf := s.leaf(edit)
		saved := jsontext.Value(JSON(leaf.Request()))
		if err := saved.Indent(); err != nil {
			t.Fatal(err)
		}
		saved = append([]byte("\uFEFF"), bytes.ReplaceAll(saved, []byte("\n"), []byte("\r\n"))...)
		stored := s.stored(wantVerdict(s.billing, []byte(saved), accepted, "Content-Type", "application/x-www-form-urlencoded"))
		if report := s.inspect(Object{"bundle": Object{"chain": stored.Receipts}}); !report.Valid || report.Chain[1].ReceiptID.String() != leaf.ID {
			t.Errorf("%s read back as %+v", saved, report)
		}
	}
}

func TestWhatIsNotARequestGetsAProblemAndSpendsNothing(t *testing.T) {
	s := newSite(t)
	leaf := s.leaf()
	good := JSON(leaf.Request())
	replacing := func(old, with string) []byte { return bytes.Replace(good, []byte(old), []byte(with), 1) }
	for detail, body := range map[string]any{
		"there is nothing":                    []byte(" "),
		"cut short":                           good[:len(good)-1],
		"after top-level value":               append(bytes.Clone(good), good...),
		"UTF-16":                              []byte("\xff\xfe{\x00}\x00"),
		"must be an object":                   []byte("[]"),
		"bundle is missing":                   []byte("null"),
		"duplicate":                           replacing(`"deployer":`, `"deployer":"bolt","deployer":`),
		"invalid UTF-8":                       replacing("acme", "\xff"),
		"surrogate":                           replacing("acme", `\ud800`),
		"exceeded max depth":                  replacing(`"acme"`, strings.Repeat("[", 20_000)),
		`unknown member "expects"`:            leaf.Request(Object{"expects": Object{}}),
		`unknown member "expect.root"`:        leaf.Request(Object{"expect.root": "acme"}),
		`unknown member "aaa`:                 leaf.Request(Object{strings.Repeat("a", 100_000): 1}),
		"deployer is null":                    leaf.Request(Object{"expect.deployer": nil}),
		"deployer must be 1 to 256":           leaf.Request(Object{"expect.deployer": ""}),
		"deployers must hold":                 leaf.Request(Object{"expect.deployers": []string{}}),
		"expect.max_depth must be an integer": leaf.Request(Object{"expect.max_depth": "2"}),
		"max_age_seconds must not be":         leaf.Request(Object{"expect.max_age_seconds": -1}),
		"max_age_seconds must be a number":    leaf.Request(Object{"expect.max_age_seconds": "60"}),
		`"chain": send {"bundle"`:             leaf.Request()["bundle"],
		"at least one receipt":                leaf.Request(Object{"bundle.chain": []int{}}),
		"auxiliary_chains must":               leaf.Request(Object{"bundle.auxiliary_chains": [][]int{{}}}),
		`not "expect"`:                        leaf.Request(Object{"bundle.expect": Object{}}),
		"a bundle must be an object":          leaf.Request(Object{"bundle": leaf.Chain()}),
		"not 0":                               leaf.Request(Object{"output": nil}),
		"not 2":                               leaf.Request(Object{"output_base64": ""}),
		"output must be a string":             leaf.Request(Object{"output": Object{}}),
		"standard base64":                     leaf.Request(Object{"output": Absent, "output_base64": "a"}),
		"64 hex digits":                       leaf.Request(Object{"output": Absent, "output_sha256": "00"}),
		"one entry for each":                  leaf.Request(Object{"output": Absent, "outputs_hex": []string{"00"}}),
		"the leaf's output":                   leaf.Request(Object{"output": Absent, "outputs_hex": []any{"00", nil}}),
		"retain needs":                        leaf.Request(Object{"output": Absent, "output_sha256": Sum(leaf.Output), "retain": true}),
		"idempotency_key must":                leaf.Request(Object{"idempotency_key": ""}),
		"only for /inspect":                   leaf.Request(Object{"at": s.Time(0)}),
	} {
		wantProblem(t, s.billing.Do("POST", "/verify", body), 400, detail)
	}
	wantProblem(t, s.billing.Do("POST", "/verify?expect=acme", good), 400, "unknown query parameter")
	wantProblem(t, s.billing.Do("POST", "/verify", good, "Idempotency-Key", "\xff"), 400, "UTF-8")
	wantProblem(t, s.billing.Do("POST", "/verify", leaf.Request(Object{"bundle.chain": make([]int, receipt.MaxReceipts+1)})), 413, "4096 receipts")
	wantProblem(t, s.announce("/verify", "application/json", api.MaxBodyBytes+1), 413, "16 MiB")
	wantVerdict(s.billing, leaf.Request(Object{"expect.max_depth": jsontext.Value("0.0")}), api.ExpectationFailed)
	wantVerdict(s.billing, good, accepted)
}

func TestAMalformedReceiptGetsAVerdictThatReadsBack(t *testing.T) {
	s := newSite(t)
	leaf := s.leaf()
	for _, malformed := range []any{
		nil, "text", jsontext.Value("1e400"), jsontext.Value(strings.Repeat("[", 5000) + strings.Repeat("]", 5000)),
		leaf.Tampered(Set("deployer", "a\x00")), leaf.Tampered(Set("system_id", strings.Repeat("a", 100_000))), leaf.Tampered(Set("\x00\x1b[2J", 1)),
	} {
		verdict := wantVerdict(s.billing, leaf.Request(Object{"bundle.chain": []any{leaf.Parent, malformed}}), api.MalformedReceipt)
		if stored := s.stored(verdict); *stored.Position != 1 || len(stored.Receipts) != 2 || len(stored.Detail) > 400 || strings.ContainsAny(stored.Detail, "\x00\x1b") {
			t.Errorf("got %.500v", stored.Verdict)
		}
	}
	wantVerdict(s.billing, leaf.Request(), accepted)
}

func TestOfALargeRejectionOnlyTheFailedReceiptIsKept(t *testing.T) {
	s := newSite(t)
	var leaf *Receipt
	for range 5 {
		leaf = s.child(leaf, Set("attributes.padding", strings.Repeat("a", 60_000)))
	}
	stored := s.stored(wantVerdict(s.billing, leaf.Request(Object{"output": "other"}), api.OutputMismatch))
	if stored.ReceiptsSHA256 == nil || len(stored.Receipts) != 1 || stored.Receipts[0].ID.String() != leaf.ID {
		t.Errorf("kept %d receipts and the digest %v", len(stored.Receipts), stored.ReceiptsSHA256)
	}
	if stored = s.stored(wantVerdict(s.billing, leaf.Request(), accepted)); stored.ReceiptsSHA256 != nil || len(stored.Receipts) != 5 {
		t.Errorf("of an accept, kept %d receipts", len(stored.Receipts))
	}
}

func TestAnInspectionSpendsNothingAndCannotLookPastARevocation(t *testing.T) {
	s := newSite(t)
	leaf := s.leaf()
	at := func(after time.Duration) api.Reason {
		return s.inspect(leaf.Request(Object{"at": s.Time(after)})).Reason
	}
	if early, now, late := at(-time.Hour), at(0), at(time.Hour); early != api.NotYetValid || now != accepted || late != api.Expired {
		t.Errorf("got %q, %q and %q", early, now, late)
	}
	wantVerdict(s.billing, leaf.Request(), accepted)
	s.revoke(s.bolt)
	if got := at(0); got != api.KeyRevoked {
		t.Errorf("got %q", got)
	}
}
