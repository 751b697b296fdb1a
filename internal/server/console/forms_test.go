package console_test

import (
	"bufio"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/verify/sigcheck"
	"github.com/verifierd/verifierd/receipt"
)

func TestAFormSentAfterTheSessionEndedSaysThatNothingWasDone(t *testing.T) {
	s := newScene(t)
	admin, page := signedIn(t, s.Admin), "/console/keys/"+s.acme.KeyID.String()+"/revoke"
	admin.post("/console/sign-out").want(303)
	refusal := admin.do("POST", page, encode("reason", "leak"), "Referer", s.URL+page).want(403, "nothing was done", "Sign in")
	if to := admin.post(refusal.attributes("action")[0], "token", s.Admin.Token).location(); to != page {
		t.Errorf("signing in leads to %s", to)
	}
	s.verify(s.order.Request(), "")
}

func TestSigningOutStopsAFormWhoseBodyIsStillArriving(t *testing.T) {
	s := newScene(t)
	before := s.API.Registry.Cached().Version
	for path, body := range map[string][]byte{
		"/console/tokens": encode("name", "late", "role", "admin"),
		"/console/keys/" + s.acme.KeyID.String() + "/revoke": encode("reason", "late"),
		"/console/receipts/" + s.invoice.ID + "/erase":       encode("x", "y"),
	} {
		admin := signedIn(t, s.Admin)
		conn := must.Get(net.Dial("tcp", strings.TrimPrefix(s.URL, "http://")))
		defer conn.Close()
		answers := bufio.NewReader(conn)
		wantStatus := func(want int) {
			response, err := http.ReadResponse(answers, nil)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if response.StatusCode != want {
				t.Fatalf("%s: got %d, want %d", path, response.StatusCode, want)
			}
		}
		must.Get(fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: x\r\nCookie: %s\r\nExpect: 100-continue\r\n"+
			"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: %d\r\n\r\n", path, admin.cookie, len(body)))
		wantStatus(http.StatusContinue) // sent only once the request has been let in
		admin.post("/console/sign-out").want(303)
		must.Get(conn.Write(body))
		wantStatus(http.StatusForbidden)
	}
	if after := s.API.Registry.Cached().Version; after != before {
		t.Errorf("%d changes were made", after-before)
	}
}

func TestAFormThatChangesNothingSaysSo(t *testing.T) {
	s := newScene(t)
	admin, key := signedIn(t, s.Admin), s.NewKey("new")
	page := "/console/keys/" + key.KeyID.String()
	for _, form := range [][]string{
		{"/console/keys", "deployer", "new", "public_key", key.PublicKey.String(), "confirmed", "true"},
		{page + "/retire"},
		{page + "/revoke", "reason", "leak"},
		{"/console/deployer?name=new", "suspended", "true", "reason", "audit"},
	} {
		admin.post(form[0], form[1:]...).want(303)
		admin.post(form[0], form[1:]...).want(409, "Nothing was changed")
	}
	erase := "/console/receipts/" + s.invoice.ID + "/erase"
	signedIn(t, s.Admin.Enrol("shipping", api.RoleConsumer)).post(erase).want(404, "Nothing was erased")
	admin.post(erase).want(303)
	admin.post(erase).want(404, "Nothing was erased")
}

// seedThat finds a private seed that is a point of the curve, and does or does not look like a public key.
func seedThat(passes bool) []byte {
	for seed := sha256.Sum256(nil); ; seed = sha256.Sum256(seed[:]) {
		if _, err := pubkey.Parse(hex.EncodeToString(seed[:])); sigcheck.CheckPinnable(seed) == nil && (err == nil) == passes {
			return seed[:]
		}
	}
}

func TestAPrivateSeedIsNeitherPinnedNorShown(t *testing.T) {
	s := newScene(t)
	admin, before := signedIn(t, s.Admin), s.API.Registry.Cached().Version
	evident := hex.EncodeToString(seedThat(false))
	admin.post("/console/keys", "deployer", "new", "public_key", evident).want(400, "private seed").lacks(evident)
	s.Admin.Do("POST", "/admin/keys", Object{"deployer": "new", "public_key": evident}).Want(400)
	s.Admin.Do("POST", "/admin/keys/apply", Object{"keys": []Object{{"deployer": "new", "public_key": evident}}}).Want(400)

	seed := seedThat(true)
	disguised, public := hex.EncodeToString(seed), ed25519.NewKeyFromSeed(seed).Public().(ed25519.PublicKey)
	id := receipt.KeyIDOf(public).String()
	admin.post("/console/keys", "deployer", "new", "public_key", disguised, "key_id", id).want(400).lacks(disguised)
	admin.post("/console/keys", "deployer", "new", "public_key", id, "key_id", disguised).want(400, "16 hex digits").lacks(disguised)
	if after := s.API.Registry.Cached().Version; after != before {
		t.Errorf("%d changes were made", after-before)
	}
	admin.post("/console/keys", "deployer", "new", "public_key", hex.EncodeToString(public), "key_id", id, "confirmed", "true").want(303)
}

func TestInspectKeepsTheOutputAndSaysWhenThereIsNone(t *testing.T) {
	s := newScene(t)
	u, bundle := signedIn(t, s.billing), string(JSON(Object{"chain": s.order.Chain()}))
	wantKept := func(page *reply) {
		t.Helper()
		if !slices.Contains(page.attributes("value"), Sum("forged")) {
			t.Error("the form has dropped the output")
		}
	}
	wantKept(u.inspect(bundle, "forged").want(200, "Not valid"))
	wantKept(u.inspect("{", "forged").want(400))
	wantKept(u.post("/console/inspect", "bundle", bundle, "previous_output", Sum("forged")).want(200, "Not valid"))
	u.post("/console/inspect", "bundle", bundle, "previous_output", Sum(s.order.Output)).want(200, "✓ Valid")
	u.inspect(bundle).want(200, "⚠ Output not checked", "but the output was not checked").lacks("✓ Valid", "outcome good")
	u.get("/console/receipts/"+s.order.ID).want(200, "The output was not checked")
}

func TestSaltedContentIsInspectedShownAndFoundWithItsSalt(t *testing.T) {
	s := newScene(t)
	ask := func(salt receipt.Salt) *Receipt {
		hash := salt.Hash(receipt.Sum([]byte("May I?")))
		input := s.extend(s.order, s.globex, All(Input(), Releasing("May I?"), Set("output_salted", true), Set("output_hash", hash.String())))
		s.billing.Do("POST", "/receipts", JSON(input.Request(Object{"output_salt": salt, "retain": true}))).Want(201)
		return input
	}
	salt := receipt.NewSalt()
	input, again := ask(salt), ask(receipt.NewSalt())
	u, page := signedIn(t, s.billing), "/console/receipts/"+input.ID
	inspect := func(typed string) *reply {
		return u.post("/console/inspect", "bundle", string(JSON(Object{"chain": input.Chain()})), "previous_output", Sum("May I?"), "output_salt", typed)
	}
	inspect(salt.String()).want(200, "✓ Valid")
	inspect("").want(200, "Not valid")
	inspect(Sum("another")).want(200, "Not valid")
	inspect("soon").want(400, "64 hex digits")

	u.get(page).want(200, "salted").lacks(salt.String())
	u.post(page+"/content").want(200, "May I?", salt.String())
	found := u.get("/console/search?output_hash=" + Sum("May I?") + "&output_salt=" + salt.String()).location()
	if strings.Contains(found, salt.String()) || strings.Contains(found, Sum("May I?")) {
		t.Errorf("the address to share is %s", found)
	}
	u.get(found).want(200, input.ID[:12])

	signedIn(t, s.responder).get("/console/compare?left="+input.ID+"&right="+again.ID).want(200, "Cannot tell whether 1 step changed", "cannot tell: input").lacks("No step differs")
	signedIn(t, s.Admin).get("/console/compare?left="+input.ID+"&right="+again.ID).want(200, "No step differs")
}

func TestJoinedDeployersAreShown(t *testing.T) {
	s := newScene(t)
	branch := s.Sign(s.pin("hooli"), s.order, receipt.SignedDAG)
	request := s.extend(s.order, s.globex, Set("depends_on", []string{branch.ID})).Request(Object{"bundle.auxiliary_chains": [][]*Receipt{branch.Chain()}})
	u := signedIn(t, s.billing)
	u.inspect(string(JSON(request))).want(200, "Joined deployers: hooli")
	u.get(s.verify(request, "")).want(200, "Joined deployers: hooli")
	u.get(s.accepted).lacks("Joined deployers")
	u.inspect(string(JSON(With(request, "expect", Object{"allowed_deployers": []string{"acme", "globex"}})))).want(200, "Not valid", "Joined deployers: hooli")
}

func TestTermsAndTheirBreachAreShown(t *testing.T) {
	s := newScene(t)
	setter := s.extend(s.order, s.globex, Set("terms", Object{"allowed_deployers": []string{hostile}, "allowed_tools": []string{}, "max_hops": 0}))
	breach := s.Sign(s.pin("hooli"), setter, receipt.SignedDAG)
	u := signedIn(t, s.billing)
	u.get(s.verify(breach.Request(), api.TermsViolated)).want(200, "broke the terms", "terms.allowed_deployers")
	u.get(s.verify(setter.Request(), "")).want(200, "Other deployers allowed below", "Tools allowed below", "Hops allowed below")
}
