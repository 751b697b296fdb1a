package sidecar_test

import (
	"crypto"
	"crypto/ed25519"
	"io"
	"maps"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/textfile"
)

const (
	deskToken     = "desk-0123456789abcdef0123456789abcdef"
	anyEntry      = `{"name": "any", "token": "` + token + `", "systems": ["*"], "tenants": ["*"]}`
	deskEntry     = `{"name": "desk", "token": "` + deskToken + `", "systems": ["desk"], "tenants": ["t1"]}`
	anyAndDesk    = `{"tokens": [` + anyEntry + `,` + deskEntry + `]}`
	referencePage = "../../../docs/sidecar.md"
)

// startLimited also returns the path of the sidecar's tokens file.
func startLimited(t *testing.T, signer *attest.Signer) (*running, string) {
	path := filepath.Join(t.TempDir(), "tokens.json")
	save(t, path, []byte(anyAndDesk))
	read := func() (*sidecar.Tokens, error) { return textfile.ParseSetting("--tokens", path, sidecar.ParseTokens) }
	return startWith(t, "127.0.0.1:0", sidecar.Config{Signer: signer, Tokens: read}), path
}

func tenant(name string) object { return object{"tenant_id": name} }

// A countedKey counts its signatures, and fails while it is down.
type countedKey struct {
	ed25519.PrivateKey
	signatures atomic.Int64
	down       atomic.Bool
}

func newCountedKey() *countedKey {
	_, private, _ := ed25519.GenerateKey(nil)
	return &countedKey{PrivateKey: private}
}

func (k *countedKey) Sign(random io.Reader, message []byte, options crypto.SignerOpts) ([]byte, error) {
	if k.down.Load() {
		return nil, io.ErrUnexpectedEOF
	}
	k.signatures.Add(1)
	return k.PrivateKey.Sign(random, message, options)
}

func TestATokensLimitsHoldOnEveryRoute(t *testing.T) {
	key := newCountedKey()
	s, _ := startLimited(t, must.Get(attest.NewSigner("acme", key)))
	desk, partner := s.as(deskToken), start(t, globex, nil)
	begin := func(system, tenantID, member string, value object) any {
		return s.post("/sign", object{"system_id": system, "output": "", "context": tenant(tenantID), member: value}).ok(t).Bundle
	}
	turn := func(system, tenantID string) any { return begin(system, tenantID, "event", object{"type": "input"}) }
	stream := func(system, tenantID string) object {
		return object{"after": begin(system, tenantID, "segment", object{})}
	}
	plan := partner.post("/sign", object{"system_id": "planner", "output": ""}).ok(t).Bundle
	closing := object{"type": "output"}

	type request struct {
		route string
		body  object
	}
	requestsAs := func(system, tenantID string) map[string]request {
		task := object{"parent": plan, "deployer": "acme", "system_id": system, "output": "", "context": tenant(tenantID)}
		delegation := partner.post("/delegations", task).ok(t).Delegation
		return map[string]request{
			"a root":       {"/sign", object{"system_id": system, "output": "", "context": tenant(tenantID)}},
			"a step":       {"/sign", object{"parent": turn(system, tenantID), "event": closing, "output": ""}},
			"a segment":    {"/sign", object{"segment": stream(system, tenantID), "output": ""}},
			"a seal":       {"/sign", object{"delegation": delegation, "output": "", "context": tenant(tenantID)}},
			"a delegation": {"/delegations", object{"parent": turn(system, tenantID), "deployer": "globex", "system_id": "any", "output": ""}},
			"a grant":      {"/grants", object{"parent": turn(system, tenantID), "deployer": "globex"}},
		}
	}
	wantRefused := func(name string, r request, cause string) {
		before := key.signatures.Load()
		got := desk.post(r.route, r.body)
		if got.status != 403 || !strings.Contains(got.Detail, cause) || key.signatures.Load() != before {
			t.Errorf("%s: got %d %q after %d signatures, want %q", name, got.status, got.Detail, key.signatures.Load()-before, cause)
		}
		s.post(r.route, r.body).ok(t)
	}

	for _, r := range requestsAs("desk", "t1") {
		desk.post(r.route, r.body).ok(t)
	}
	for _, c := range []struct{ system, tenant, cause string }{
		{"payer", "t1", `the system "payer"`}, {"desk", "t2", `the tenant "t2"`}, {"desk", "", "needs a context.tenant_id"},
	} {
		for name, r := range requestsAs(c.system, c.tenant) {
			wantRefused(name, r, c.cause)
		}
	}
	wantRefused("a task for another tenant", request{"/delegations", object{
		"parent": turn("desk", "t1"), "deployer": "globex", "system_id": "any", "output": "", "context": tenant("t2"),
	}}, `the tenant "t2"`)
	wantRefused("a child of another tenant's receipt", request{"/sign", object{
		"parent": turn("desk", "t2"), "system_id": "desk", "output": "", "context": tenant("t1"),
	}}, `the tenant "t2"`)

	asDesk := func(members object) object {
		maps.Copy(members, object{"system_id": "desk", "output": "", "context": tenant("t1")})
		return members
	}
	firstSegment := s.post("/sign", asDesk(object{"parent": turn("desk", "t2"), "segment": object{}})).ok(t).Bundle
	wantRefused("a later segment under another tenant's receipt",
		request{"/sign", asDesk(object{"segment": object{"after": firstSegment}})}, `the tenant "t2"`)

	for _, c := range []struct{ system, tenant, cause string }{{"payer", "t1", `the system "payer"`}, {"desk", "t2", `the tenant "t2"`}} {
		input := s.post("/sign", object{"system_id": c.system, "instance_id": "run-1", "output": "", "context": tenant(c.tenant), "event": object{"type": "input"}}).ok(t)
		// The leaf has no tenant, so only the turn's input shows whose turn this is.
		helper := s.post("/sign", object{"parent": input.Bundle, "system_id": "helper", "output": ""}).ok(t).Bundle
		desk.post("/sign", asDesk(object{"parent": helper, "event": object{"type": "input"}})).ok(t)
		wantRefused("a step of another's turn",
			request{"/sign", asDesk(object{"parent": helper, "instance_id": "run-1", "event": closing})}, c.cause)
	}
}

func TestTokensAreReloadedAndABadFileChangesNothing(t *testing.T) {
	t.Parallel()
	s, path := startLimited(t, acme)
	const failing = `attest_reload_failing{file="tokens"}`
	request := object{"system_id": "desk", "output": "", "context": tenant("t1")}

	save(t, path, []byte(`{"tokens": [`+anyEntry+`], "`+deskToken+`": 1}`))
	eventually(t, "the bad file is noticed", func() bool { return s.metric(failing) == "1" })
	s.as(deskToken).post("/sign", request).ok(t)

	save(t, path, []byte(`{"tokens": [`+anyEntry+`]}`))
	eventually(t, "the good file is read", func() bool { return s.metric(failing) == "0" })
	s.as(deskToken).post("/sign", request).wantProblem(t, 401, "token")
	s.post("/sign", request).ok(t)

	log := s.stop()
	if !strings.Contains(log, "keeping the tokens in use") || !strings.Contains(log, "reloaded the tokens") || strings.Contains(log, token) {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestBadTokenFiles(t *testing.T) {
	with := func(old, new string) string { return strings.Replace(anyAndDesk, old, new, 1) }
	for text, cause := range map[string]string{
		``:                              "there is nothing",
		`{}`:                            "tokens is missing",
		anyAndDesk[:len(anyAndDesk)-2]:  "cut short",
		with(`["desk"]`, `[]`):          "tokens.1: systems must be a list",
		with(`["t1"]`, `null`):          "tokens.1: tenants must be a list",
		with(`["t1"]`, `["t1", "*"]`):   "tokens.1: tenants must be a list",
		with(`["t1"]`, `[""]`):          "tokens.1: tenants has a name",
		with(`, "tenants": ["t1"]`, ``): "tokens.1: tenants must be a list",
		with(`"tenants"`, `"tenant"`):   "unknown member",
		with(`"desk",`, `"any",`):       "the same name",
		with(deskToken, token):          "the same token",
		with(deskToken, token+`\n`):     "the same token",
		with(deskToken, "short"):        "32 or more",
	} {
		if _, err := sidecar.ParseTokens([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), token) {
			t.Errorf("%s: got %v, want %q", text, err, cause)
		}
	}
}

func TestAQuotedTokenIsNamed(t *testing.T) {
	s := start(t, acme, nil)
	for _, sent := range []string{`"` + token + `"`, "\uFEFF" + token} {
		s.as(sent).post("/sign", "{}").wantProblem(t, 401, "quotation mark or a byte-order mark")
	}
}

func TestTheReferencesTokensFileIsValid(t *testing.T) {
	if _, err := sidecar.ParseTokens([]byte(doctest.Read(t, referencePage).Under("Limited tokens").Code(t, "json")[0])); err != nil {
		t.Error(err)
	}
}

func FuzzParseTokens(f *testing.F) {
	f.Add(anyAndDesk)
	f.Fuzz(func(t *testing.T, text string) {
		tokens, err := sidecar.ParseTokens([]byte(text))
		if err == nil && !tokens.Equal(must.Get(sidecar.ParseTokens([]byte("\uFEFF "+strings.TrimPrefix(text, "\uFEFF")+"\r\n")))) {
			t.Error("saving the file on Windows changed its tokens")
		}
	})
}
