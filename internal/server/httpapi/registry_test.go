package httpapi_test

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func asPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func TestEveryFormOfAKeyIsOneKey(t *testing.T) {
	s := newSite(t)
	public := ed25519.PublicKey(s.acme.PublicKey[:])
	der := must.Get(x509.MarshalPKIXPublicKey(public))
	jwk := Object{"kty": "OKP", "crv": "Ed25519", "x": base64.RawURLEncoding.EncodeToString(public), "kid": "one"}
	for _, form := range []any{
		asPEM("PUBLIC KEY", der), "\uFEFF" + strings.ReplaceAll(asPEM("PUBLIC KEY", der), "\n", "\r\n"),
		strings.TrimSpace(string(ssh.MarshalAuthorizedKey(must.Get(ssh.NewPublicKey(public))))) + " ops at acme\r\n",
		" " + strings.ToUpper(hex.EncodeToString(public)) + "\n", base64.StdEncoding.EncodeToString(public), base64.StdEncoding.EncodeToString(der),
		jwk, string(JSON(jwk)), Object{"keys": []any{jwk}}, strings.ReplaceAll(asPEM("PUBLIC KEY", der), "\n", `\n`),
	} {
		if key := servertest.Decode[api.Key](s.Admin.Do("POST", "/admin/keys", Object{"deployer": "acme", "public_key": form}), 200); key.KeyID != s.acme.KeyID {
			t.Errorf("%q is the key %s, want %s", form, key.KeyID, s.acme.KeyID)
		}
	}
}

func TestAKeyThatMustNotBePinnedIsRefusedAndNotEchoed(t *testing.T) {
	s := newSite(t)
	private := ed25519.NewKeyFromSeed(make([]byte, 32))
	pkcs8, encode := must.Get(x509.MarshalPKCS8PrivateKey(private)), base64.RawURLEncoding.EncodeToString
	other := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	line := string(ssh.MarshalAuthorizedKey(must.Get(ssh.NewPublicKey(private.Public()))))
	for want, forms := range map[string][]string{
		"is a private key": {
			asPEM("PRIVATE KEY", pkcs8), encode(pkcs8), hex.EncodeToString(private), string(pem.EncodeToMemory(must.Get(ssh.MarshalPrivateKey(private, "")))),
			string(JSON(Object{"kty": "OKP", "crv": "Ed25519", "x": encode(private[32:]), "d": encode(private[:32])})),
		},
		"is not an Ed25519 key": {asPEM("PUBLIC KEY", must.Get(x509.MarshalPKIXPublicKey(other.Public()))), string(ssh.MarshalAuthorizedKey(must.Get(ssh.NewPublicKey(other.Public()))))},
		"cannot be pinned":      {"01" + strings.Repeat("00", 31), strings.Repeat("00", 32), "ee" + strings.Repeat("ff", 30) + "7f"},
		"more than one key":     {line + line},
		"as PEM":                {"not a key at all, just words", hex.EncodeToString(private[33:]), string(JSON(Object{"kty": "OKP", "crv": "Ed25519", "x": encode(private[33:])}))},
	} {
		for _, form := range forms {
			reply := s.Admin.Do("POST", "/admin/keys", Object{"deployer": "acme", "public_key": form})
			if wantProblem(t, reply, 400, want); strings.Contains(string(reply.Body), form[len(form)/2:][:12]) {
				t.Errorf("the answer echoes the key: %s", reply.Body)
			}
		}
	}
}

func TestAKeyIsRetiredAndThenRevokedForGood(t *testing.T) {
	s := newSite(t)
	for member, value := range (Object{"deployer": "acme", "system_id": "agent", "tenant_id": "north", "not_after": s.Time(time.Hour)}) {
		wantProblem(t, s.Admin.Do("POST", "/admin/keys", With(pinning(s.bolt), member, value)), 409, "already pinned")
	}
	end := s.Now.Add(time.Second)
	for _, notAfter := range []time.Time{end, end} {
		key := servertest.Decode[api.Key](s.Admin.Do("POST", keyPath(s.bolt)+"/retire", Object{"not_after": notAfter}), 200)
		if key.Status != api.StatusRetired || !key.NotAfter.Equal(end) {
			t.Errorf("got %s until %s, want retired until %s", key.Status, key.NotAfter, end)
		}
	}
	wantProblem(t, s.Admin.Do("POST", keyPath(s.bolt)+"/retire", Object{"not_after": end.Add(time.Hour)}), 409, "already ends at")
	applied := servertest.Decode[api.Applied](s.Admin.Do("POST", "/admin/keys/apply", Object{"keys": []Object{pinning(s.bolt)}}), 200)
	if len(applied.EndedEarlier) != 1 || !applied.EndedEarlier[0].NotAfter.Equal(end) {
		t.Errorf("a list that gives the key no end was answered with %+v", applied)
	}
	wantVerdict(s.billing, s.leaf().Request(), accepted)
	wantVerdict(s.billing, s.leaf(Set("created_at", s.Time(time.Second))).Request(), api.KeyNotValid)

	if first, again := s.revoke(s.bolt), s.revoke(s.bolt); !again.RevokedAt.Equal(*first.RevokedAt) {
		t.Errorf("revoking again moved the time from %s to %s", first.RevokedAt, again.RevokedAt)
	}
	wantProblem(t, s.Admin.Do("POST", keyPath(s.bolt)+"/retire", nil), 409, "was revoked")
	wantProblem(t, s.Admin.Do("POST", "/admin/keys", pinning(s.bolt)), 409, "revoked")
	if key := servertest.Decode[api.Key](s.Admin.Do("GET", keyPath(s.bolt), nil), 200); key.Status != api.StatusRevoked || key.RevocationReason != "leaked" {
		t.Errorf("got %+v", key)
	}
	wantVerdict(s.billing, s.leaf().Request(), api.KeyRevoked)
	events := servertest.Decode[api.Page[api.Event]](s.Admin.Do("GET", "/admin/events?limit=2", nil), 200).Items
	if got := fmt.Sprintln(events[0].Action, events[0].Actor, events[0].Reason, events[1].Action); got != "key_revoked admin leaked key_retired\n" {
		t.Errorf("the last events are %s", got)
	}
}

func TestApplyIsAllOrNothing(t *testing.T) {
	s := newSite(t)
	next := s.NewKey("bolt")
	apply := func(dryRun bool, keys ...Object) *servertest.Reply {
		return s.Admin.Do("POST", "/admin/keys/apply", Object{"keys": keys, "dry_run": dryRun})
	}
	wantProblem(t, apply(false, pinning(next), With(pinning(s.acme), "deployer", "core")), 409, "keys[1]")
	for _, dryRun := range []bool{true, false} {
		s.Admin.Do("GET", keyPath(next), nil).Want(404)
		applied := servertest.Decode[api.Applied](apply(dryRun, pinning(next)), 200)
		if len(applied.Pinned) != 1 || len(applied.Retired) != 1 || applied.Retired[0].KeyID != s.bolt.KeyID {
			t.Errorf("got %+v", applied)
		}
	}
	s.revoke(next)
	if applied := servertest.Decode[api.Applied](apply(false, pinning(next), pinning(s.bolt)), 200); len(applied.Revoked) != 1 || len(applied.Pinned)+len(applied.Retired) > 0 {
		t.Errorf("got %+v", applied)
	}
}

func TestEachPolicyTakesEffectAndCanBeUndone(t *testing.T) {
	s := newSite(t)
	const name = "a/b c%2F?é'; --"
	key, path := s.pin(name), "/admin/deployers/"+url.PathEscape(name)
	for _, c := range []struct {
		member string
		value  bool
		want   api.Reason
	}{
		{"require_consent", false, accepted}, {"suspended", true, api.DeployerSuspended}, {"suspended", false, accepted},
		{"may_root", false, api.RootNotAllowed}, {"may_root", true, accepted}, {"require_consent", true, api.CosignatureRequired},
	} {
		s.Admin.Do("PATCH", path, Object{c.member: c.value}).Want(200)
		wantVerdict(s.billing, s.Sign(s.bolt, s.Sign(key, nil, receipt.Merkle), receipt.Merkle).Request(), c.want)
	}
	if got := servertest.Decode[api.Deployer](s.Admin.Do("GET", path, nil), 200); got != api.DefaultDeployer(name) {
		t.Errorf("got %+v", got)
	}
}

func TestPagingUnderWritesRepeatsAndSkipsNothing(t *testing.T) {
	s := newSite(t)
	write := func() {
		name := fmt.Sprint("name-", len(s.Keys))
		s.pin(name)
		s.pin("acme")
		s.Admin.Enrol(name, api.RoleConsumer)
	}
	write()
	for _, list := range []string{"keys?", "keys?deployer=acme&", "deployers?", "tokens?", "events?"} {
		page := func(query string) api.Page[Object] {
			return servertest.Decode[api.Page[Object]](s.Admin.Do("GET", "/admin/"+list+query, nil), 200)
		}
		want := page("limit=1000").Items
		limit := fmt.Sprint("limit=", max(len(want)/3, 1))
		next := page(limit)
		got := next.Items
		for ; next.NextCursor != nil; got = slices.Concat(got, next.Items) {
			write()
			next = page(limit + "&cursor=" + url.QueryEscape(*next.NextCursor))
		}
		if len(want) < 2 || string(JSON(got)) != string(JSON(want)) {
			t.Errorf("%s: the pages hold %s, want %s", list, JSON(got), JSON(want))
		}
	}
	for i, key := range servertest.Decode[api.Page[api.Key]](s.Admin.Do("GET", "/admin/keys?deployer=acme", nil), 200).Items {
		if key.Deployer != "acme" || i == 0 && key.KeyID != s.Keys[len(s.Keys)-1].KeyID {
			t.Errorf("item %d is %+v, want acme's keys, newest first", i, key)
		}
	}
}

func TestABadRegistryRequestNamesItsCause(t *testing.T) {
	s := newSite(t)
	pin, token := pinning(s.NewKey("core")), Object{"name": "n", "role": "consumer"}
	for _, c := range []struct {
		route  string
		body   any
		status int
		detail string
	}{
		{"POST /admin/keys", With(pin, "public_key", Absent), 400, "public_key"},
		{"POST /admin/keys", With(pin, "public_key", nil), 400, "public_key"},
		{"POST /admin/keys", With(pin, "deployer", strings.Repeat("a", 100_000)), 400, "deployer must be 1 to 256"},
		{"POST /admin/keys", With(pin, "tenant_id", ""), 400, "tenant_id"},
		{"POST /admin/keys", With(pin, "tenant", "north"), 400, `unknown member "tenant"`},
		{"POST /admin/keys", With(pin, "not_after", "2027-01-02"), 400, "not_after must be an RFC 3339"},
		{"POST /admin/keys", With(With(pin, "not_before", s.Time(0)), "not_after", s.Time(0)), 400, "earlier"},
		{"POST " + keyPath(s.acme) + "/revoke", nil, 400, "reason"},
		{"POST " + keyPath(s.acme) + "/revoke", Object{"reason": strings.Repeat("a", 2049)}, 400, "reason"},
		{"POST /admin/keys/0000000000000000/revoke", Object{"reason": "r"}, 404, "no key"},
		{"GET /admin/keys/acme", nil, 400, "16 hex digits"},
		{"GET /admin/keys?limit=1001", nil, 400, "limit"},
		{"GET /admin/keys?limit=1&limit=2", nil, 400, "exactly one value"},
		{"GET /admin/keys?deployer=", nil, 400, "exactly one value"},
		{"GET /admin/keys?deployr=acme", nil, 400, "deployr"},
		{"GET /admin/events?cursor=-1", nil, 400, "cursor"},
		{"GET /admin/deployers/%00%ff", nil, 404, "no deployer"},
		{"PATCH /admin/deployers/Acme", Object{"suspended": true}, 404, "no deployer"},
		{"PATCH /admin/deployers/acme", Object{"suspended": "yes"}, 400, "suspended must be true or false"},
		{"PATCH /admin/deployers/acme", Object{"suspended": nil, "reason": "leak"}, 400, "at least one of"},
		{"POST /admin/tokens", With(token, "role", "root"), 400, "role"},
		{"POST /admin/tokens", With(token, "name", "a\x00"), 400, "name"},
		{"POST /admin/tokens", With(token, "expires_at", s.Time(-time.Hour)), 400, "future"},
		{"DELETE /admin/tokens/1", nil, 400, "malformed"},
		{"GET /admin", nil, 404, "no such route"},
		{"PUT /admin/keys", nil, 405, "Allow"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		wantProblem(t, s.Admin.Do(method, path, c.body), c.status, c.detail)
	}
}
