package console_test

import (
	"bytes"
	"mime/multipart"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/auth"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func (u user) inspect(pasted string, output ...string) *reply {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	_ = form.WriteField("bundle", pasted)
	for _, content := range output {
		must.Get(must.Get(form.CreateFormFile("output", "output.txt")).Write([]byte(content)))
	}
	_ = form.Close()
	return u.do("POST", "/console/inspect", body.Bytes(), "Content-Type", form.FormDataContentType())
}

func TestEmptyPagesSayWhatToDo(t *testing.T) {
	admin := signedIn(t, servertest.Start(t).Admin)
	admin.get("/console").want(200, "No verdicts in this period")
	admin.get("/console/search").want(200, "No verdicts yet")
	admin.get("/console/keys").want(200, "No keys yet")
	admin.get("/console/deployers").want(200, "No deployers yet")
	admin.get("/console/nothing").want(404, "no such page")
	admin.get("/console/verdicts/7").want(400, "malformed")
}

func TestAVerdictShowsItsChain(t *testing.T) {
	s := newScene(t)
	u := signedIn(t, s.responder)
	u.get(s.accepted).want(200, "Accepted", "co-signed by globex, initech", "Replay✓ passed").lacks("claim")
	u.get(s.rejected).want(200, "The parent never approved", "only a claim", "claims to be co-signed by acme, globex", "Where#2 initech / invoicer",
		"Ancestry✓ passed", "Co-signers✕ failed", "Lifecyclenot reached")
	u.get(s.rejected+"?show=0").want(200, "Receipt #0, as claimed")
	u.get(s.verify(s.invoice.Request(), api.NonceReplayed)).want(200, "Open the first verdict")
	u.get(s.verify(s.invoice.Tampered(Set("system_id", "x")).Request(), api.SignatureInvalid)).want(200, "Anybody could have written")
	u.get(s.verify(Object{"bundle": Object{"chain": []any{nil, 7}}, "output": ""}, api.MalformedReceipt)).want(200, "not well formed")

	join := s.join()
	u.get(s.verify(join, "")).want(200, "consent waived", "starts a branch from #1", "joins #b0.2, #b1.3")
	stray := s.Sign(s.NewKey("stranger"), s.order, receipt.SignedDAG)
	u.get(s.verify(With(join, "bundle.auxiliary_chains", [][]*Receipt{stray.Chain()}), api.KeyUnknown)).want(200, "#b0.2 stranger", "main chain was not looked at")
	u.get("/console").want(200, "2 ✓ accepted", "5 ✕ rejected", "This output was already accepted once")

	s.Admin.Do("POST", "/admin/keys/"+s.initech.KeyID.String()+"/revoke", Object{"reason": "leak"}).Want(200)
	u.get(s.accepted).want(200, "Revoked since: this accept rested on "+s.initech.KeyID.String(), "Recalled at")
	u.get("/console/receipts/"+s.invoice.ID).want(200, "Does not hold", "History, as claimed", "the receipt is intact")
}

func TestALongChainIsFolded(t *testing.T) {
	s := newScene(t)
	u, whole, broken := signedIn(t, s.responder), s.long(1000, false), s.long(600, true)
	address := s.verify(whole.Request(), "")
	page := u.get(address).want(200, "1,000 receipts", "994 more receipts, #3 to #996, by globex")
	if len(page.body) > 20_000 {
		t.Errorf("the page has %d bytes", len(page.body))
	}
	u.get(address+"?open=3").want(200, "#102 globex", "894 more receipts")
	u.get("/console/receipts/"+whole.ID).want(200, "Go on from #900")
	u.get(s.verify(broken.Request(), api.Expired)).want(200, "too large to keep", "Where#300 globex")
	u.inspect(string(JSON(broken.Request()))).want(200, "#3 to #297", "#299 globex", "Fails here", "#303 to #596")
}

func TestOneBoxFindsAnything(t *testing.T) {
	s := newScene(t)
	u := signedIn(t, s.responder)
	for text, want := range map[string][]string{
		s.initech.KeyID.String(): {s.rejected, s.accepted}, "acme": {s.rejected, s.accepted}, " invoicer ": {s.rejected, s.accepted},
		strings.ToUpper(s.invoice.ID): {s.accepted}, Sum(s.invoice.Output): {s.accepted}, "order-7": {s.accepted},
		"cosignature_required": {s.rejected}, "nobody": nil, "\x00": nil,
	} {
		found := slices.DeleteFunc(u.get("/console/search?q="+url.QueryEscape(text)).want(200).attributes("href"), func(href string) bool {
			return !strings.HasPrefix(href, "/console/verdicts/")
		})
		if !slices.Equal(found, want) {
			t.Errorf("%q finds %v, want %v", text, found, want)
		}
	}
	if to := u.get("/console/search?q=" + strings.TrimPrefix(s.accepted, "/console/verdicts/")).location(); to != s.accepted {
		t.Errorf("an id leads to %s", to)
	}
	if to := u.get("/console/search?q=&accepted=false&tool=").location(); to != "/console/search?accepted=false" {
		t.Errorf("a form leads to %s", to)
	}
	u.get("/console/search?q=acme&since=yesterday").want(400, "RFC 3339")
	u.get("/console/export?format=csv&deployer=100%").want(400, "malformed")
	u.get("/console/search?deplyer=acme").want(400, "nknown filter")
	u.get("/console/export?format=csv&accepted=false").want(200, "cosignature_required").lacks(strings.TrimPrefix(s.accepted, "/console/verdicts/"))

	deposited := s.trace("desks")
	s.billing.Do("POST", "/receipts", JSON(deposited.Request())).Want(201)
	u.get("/console/search?q="+deposited.ID).want(200, "Open the receipt")
	u.get("/console/search?tool=search").want(200, "1 deposit", deposited.ID[:12])
}

func TestAReceiptShowsItsWork(t *testing.T) {
	s := newScene(t)
	chairs, desks := s.trace("chairs"), s.trace("desks")
	s.verify(chairs.Request(Object{"retain": true}), "")
	s.verify(desks.Request(), "")
	admin, page := signedIn(t, s.Admin), "/console/receipts/"+chairs.ID
	admin.get(page).want(200, "Holds to the root", "calls search", "✕ denied", "status 200 in 1.5 ms", "Show content").lacks(chairs.Output)
	admin.get("/console/receipts/"+s.order.ID).want(200, "initech / invoicer")
	admin.get("/console/compare?left="+chairs.ID+"&right="+desks.ID).want(200, "arguments", `"chairs"`, `"desks"`)
	admin.post(page+"/content").want(200, chairs.Output)
	admin.get("/console/changes").want(200, "content read "+chairs.ID)
	if got := admin.post(page+"/content", "download", "true").body; got != chairs.Output {
		t.Errorf("downloaded %q", got)
	}
	admin.post(page + "/erase").want(303)
	admin.post(page + "/content").want(404).lacks(chairs.Output)
}

func TestInspectingSpendsNothing(t *testing.T) {
	s := newScene(t)
	u, r := signedIn(t, s.billing), s.extend(s.order, s.globex, Releasing("two\nlines\n"))
	bundle := "\ufeff" + string(JSON(Object{"chain": r.Chain()})) + "\r\n"
	u.inspect(bundle).want(200, "This chain holds", "Outputnot run", "Replaynot run")
	u.inspect(bundle, r.Output).want(200, "This chain holds", "Output✓ passed")
	u.inspect(bundle, "another").want(200, "not what was signed")
	u.inspect(string(JSON(r.Request()))).want(200, "Output✓ passed")
	u.inspect(`{"chain": [`).want(400, "not JSON", `{"chain": [`)
	s.verify(r.Request(), "")
}

func TestAnAdminRunsTheRegistry(t *testing.T) {
	s := newScene(t)
	admin, key := signedIn(t, s.Admin), s.NewKey("..")
	const private = "-----BEGIN PRIVATE KEY-----\r\nMC4CAQAwBQYDK2VwBCIEIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\r\n-----END PRIVATE KEY-----"
	admin.post("/console/keys", "deployer", "..", "public_key", private).want(400, "private").lacks("MC4CAQAw")
	admin.post("/console/keys", "deployer", strings.Repeat("x", 1<<20)).want(413, "at most 1 MiB")
	page := admin.post("/console/keys", "deployer", "..", "public_key", key.PublicKey.String()+"\r\n", "tenant_id", "eu", "not_after", "", "confirmed", "true").location()
	admin.get(page).want(200, "active", "any agent, tenant eu", "No accepted verdict relied on this key")
	admin.post(page+"/retire", "retire_at", "soon").want(400, "“Retire at”")
	admin.get(admin.post(page+"/retire").location()).want(200, "retired")
	admin.post(page+"/revoke", "reason", " ").want(400, "must say why")

	admin.get("/console/deployer?name=globex").want(200, "1 verdict", "Consumersbilling", "Downstreaminitech")
	admin.get(admin.post("/console/deployer?name=globex", "suspended", "true", "reason", "audit").location()).want(200, "✕ suspended", "Consent required")
	s.verify(s.order.Request(), api.DeployerSuspended)

	secret := tokenSecret.FindString(admin.follow(admin.post("/console/tokens", "name", "shipping", "role", "consumer")).want(200).body)
	shipping := signedIn(t, &servertest.Caller{URL: s.URL, Token: secret})
	actions := admin.get("/console/tokens").lacks(secret).attributes("action")
	admin.post(actions[slices.IndexFunc(actions, func(a string) bool { return strings.HasSuffix(a, "/delete") })]).want(303)
	shipping.wantSignedOut()
}

func TestHostileTextStaysText(t *testing.T) {
	s := newScene(t)
	pages, leaf := s.poison()
	admin := signedIn(t, s.Admin)
	check := func(page *reply) {
		if strings.Contains(page.body, "<script") || strings.ContainsAny(page.body, "\u202e\u200b\u3164") || page.attributes("onerror") != nil || page.attributes("style") != nil {
			t.Errorf("%s lets it through", page.Request.URL)
		}
		for _, address := range slices.Concat(page.attributes("href"), page.attributes("src"), page.attributes("action")) {
			if !strings.HasPrefix(address, "/console") && !strings.HasPrefix(address, "#") {
				t.Errorf("%s links to %q", page.Request.URL, address)
			}
		}
	}
	for _, page := range pages {
		check(admin.get(page).want(200, spelt))
	}
	check(admin.post("/console/receipts/"+leaf.ID+"/content").want(200, spelt))
	check(admin.inspect(string(JSON(leaf.Request()))).want(200, spelt))
	admin.crawl(check)
	if !slices.Contains(admin.get("/console/search?deployer="+url.QueryEscape(hostile)).attributes("value"), hostile) {
		t.Error("the filter would not be sent back as it came")
	}
}

func TestImpactIsCountedUpToABudget(t *testing.T) {
	s := newScene(t)
	s.verify(s.order.Request(), "")
	for budget, want := range map[int64]bool{1: true, 2: false} {
		impact, partial, err := s.API.Investigator.LatestImpact(t.Context(), &auth.Principal{Role: api.RoleAdmin}, s.acme.KeyID, nil, budget)
		if err != nil || partial != want || impact.AcceptedVerdicts != budget {
			t.Errorf("within %d: %+v, %v, %v", budget, impact, partial, err)
		}
	}
}
