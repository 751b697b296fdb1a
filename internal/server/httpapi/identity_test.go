package httpapi_test

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/idptest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func (s *site) register(issuer Object) api.Issuer {
	s.t.Helper()
	return servertest.Decode[api.Issuer](s.Admin.Do("POST", "/admin/issuers", issuer), 201)
}

func bindingOf(issuer, subject, name string, role api.Role) api.CreateBinding {
	return api.CreateBinding{Workload: api.Workload{Issuer: issuer, Audience: idptest.Audience, Subject: subject}, Name: name, Role: role}
}

func (s *site) bind(issuer, subject, name string, role api.Role) api.Binding {
	s.t.Helper()
	return servertest.Decode[api.Binding](s.Admin.Do("POST", "/admin/bindings", bindingOf(issuer, subject, name, role)), 201)
}

// cluster starts a registered issuer whose subject "pod" is the consumer billing.
func (s *site) cluster() (*idptest.Provider, api.Binding) {
	provider := idptest.Start(s.t)
	s.register(Object{"url": provider.URL})
	return provider, s.bind(provider.URL, "pod", "billing", api.RoleConsumer)
}

func (s *site) bearer(jwt string) *servertest.Caller {
	return &servertest.Caller{T: s.t, URL: s.URL, Token: jwt}
}

func (s *site) try(jwt string) *servertest.Reply { return s.bearer(jwt).Do("GET", "/verdicts", nil) }

func withClockAhead(ahead *atomic.Int64) func(*server.Config) {
	return func(c *server.Config) {
		c.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	}
}

func TestAJWTIsTheCallerThatItsBindingNames(t *testing.T) {
	s := newSite(t)
	provider, binding := s.cluster()
	other := s.Another()
	pod := s.bearer(provider.JWT("pod", idptest.Claims{"aud": []string{"vault", idptest.Audience}}))
	request := s.leaf().Request()
	if verdict := wantVerdict(pod, request, accepted); verdict.Consumer != "billing" {
		t.Errorf("the consumer is %q", verdict.Consumer)
	}
	wantVerdict(s.billing, request, api.NonceReplayed)
	wantVerdict(pod.At(other.URL), request, api.NonceReplayed)
	pod.Do("GET", "/admin/keys", nil).Want(403)

	// The other replica has the JWT and the binding in its caches.
	s.Admin.Do("DELETE", "/admin/bindings/"+binding.ID.String(), nil).Want(204)
	fresh := s.leaf().Request()
	pod.At(other.URL).Do("POST", "/verify", fresh).Want(401)
	pod.Do("POST", "/verify", fresh).Want(401)
	wantVerdict(s.billing, fresh, accepted)

	s.bind(provider.URL, "pod", "deploy", api.RoleRegistrar)
	pod.At(other.URL).Do("POST", "/admin/keys", pinning(s.NewKey("core"))).Want(201)
	if event := s.events("limit=1")[0]; event.Actor != "deploy" {
		t.Errorf("the change was recorded under %q", event.Actor)
	}
	if fetches := provider.Fetches(); fetches != 2 {
		t.Errorf("two replicas fetched %d times", fetches)
	}
}

func TestBadJWTsAreRefused(t *testing.T) {
	var ahead atomic.Int64
	s := newSite(t, withClockAhead(&ahead))
	provider, _ := s.cluster()
	neighbour := idptest.Start(t)
	s.register(Object{"url": neighbour.URL})
	second := bindingOf(provider.URL, "pod", "payroll", api.RoleConsumer)
	second.Audience = "payroll"
	s.Admin.Do("POST", "/admin/bindings", second).Want(201)
	good := provider.JWT("pod", nil)
	s.try(good).Want(200)

	parts := strings.Split(good, ".")
	encode := base64.RawURLEncoding.EncodeToString
	hmac := must.Get(jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: provider.JWKS()}, nil))
	for _, c := range []struct{ jwt, detail string }{
		{provider.JWT("pod", idptest.Claims{"aud": "vault"}), "no binding"},
		{provider.JWT("pod", idptest.Claims{"aud": nil}), "no binding"},
		{provider.JWT("Pod", nil), "no binding"},
		{neighbour.JWT("pod", nil), "no binding"},
		{provider.JWT("pod", idptest.Claims{"aud": []string{idptest.Audience, "payroll"}}), "different callers"},
		{provider.JWT("pod", idptest.Claims{"exp": time.Now().Unix() - 1}), "expired"},
		{provider.JWT("pod", idptest.Claims{"exp": nil}), "no exp"},
		{provider.JWT("pod", idptest.Claims{"exp": "never"}), "malformed"},
		{provider.JWT("pod", idptest.Claims{"nbf": time.Now().Unix() + 600}), "not valid before"},
		{provider.JWT("pod", idptest.Claims{"iss": provider.URL + "/"}), "not signed"},
		{provider.JWT("pod", idptest.Claims{"pad": strings.Repeat("x", 13<<10)}), "at most"},
		{neighbour.JWT("pod", idptest.Claims{"iss": provider.URL}), "not signed"},
		{parts[0] + "." + strings.Split(provider.JWT("pod", idptest.Claims{"x": 1}), ".")[1] + "." + parts[2], "not signed"},
		{encode([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".", "alg"},
		{must.Get(must.Get(hmac.Sign(must.Get(base64.RawURLEncoding.DecodeString(parts[1])))).CompactSerialize()), "alg"},
		{"e..", "malformed"},
	} {
		wantProblem(t, s.try(c.jwt), 401, c.detail)
	}

	brief := provider.JWT("pod", idptest.Claims{"exp": time.Now().Add(4 * time.Minute).Unix()})
	s.try(brief).Want(200)
	ahead.Store(int64(4 * time.Minute))
	wantProblem(t, s.try(brief), 401, "expired")
}

func TestAnIssuersKeysAreFollowedWithFewFetches(t *testing.T) {
	var ahead atomic.Int64
	s := newSite(t, withClockAhead(&ahead))
	provider, _ := s.cluster()
	lasting := idptest.Claims{"exp": time.Now().Add(72 * time.Hour).Unix()}
	first := provider.JWT("pod", lasting)
	s.try(first).Want(200)
	provider.Rotate()
	second := provider.JWT("pod", lasting)
	s.try(second).Want(200)
	s.try(first).Want(401)

	// A withdrawal is noticed even if no JWT shows the new key.
	provider.Rotate()
	ahead.Store(int64(5 * time.Minute))
	for deadline := time.Now().Add(time.Minute); s.try(second).Status != 401; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a withdrawn key still works")
		}
	}
	before := provider.Fetches()
	for range 50 {
		s.try(first).Want(401)
	}
	if fetches := provider.Fetches() - before; fetches > 10 {
		t.Errorf("50 bad JWTs caused %d fetches", fetches)
	}

	third := provider.JWT("pod", lasting)
	provider.Handle("/keys", http.NotFound)
	ahead.Store(int64(23 * time.Hour))
	s.try(third).Want(200)
	ahead.Store(int64(25 * time.Hour))
	wantProblem(t, s.try(third), 503, "could not be fetched")
	provider.Handle("/keys", nil)
	s.try(third).Want(200)
}

func TestAnIssuerCanWithdrawItsLastKey(t *testing.T) {
	var ahead atomic.Int64
	s := newSite(t, withClockAhead(&ahead))
	provider, _ := s.cluster()
	jwt := provider.JWT("pod", nil)
	s.try(jwt).Want(200)
	provider.Handle("/keys", idptest.Answer(Object{"error": "overloaded"}))
	ahead.Store(int64(11 * time.Minute))
	s.try(jwt).Want(200)
	if failing := s.API.Auth.FailingProviders(); failing != 1 {
		t.Errorf("%d providers are failing", failing)
	}
	provider.Handle("/keys", idptest.Answer(Object{"keys": []Object{}}))
	ahead.Store(int64(22 * time.Minute))
	wantProblem(t, s.try(jwt), 401, "not signed")
	if failing := s.API.Auth.FailingProviders(); failing != 0 {
		t.Errorf("%d providers are still failing", failing)
	}
}

// A hookedBody calls a function before its first byte is read.
type hookedBody struct {
	io.Reader
	before func()
}

func (b hookedBody) Read(p []byte) (int, error) {
	b.before()
	return b.Reader.Read(p)
}

func TestAJWTIsSentAgainIfItsIssuerIsReplacedDuringARequest(t *testing.T) {
	s := newSite(t)
	provider, _ := s.cluster()
	jwt := provider.JWT("pod", nil)
	body := must.Get(json.Marshal(s.leaf().Request()))
	verifyWhile := func(change func()) int {
		request := httptest.NewRequest("POST", "/verify", hookedBody{bytes.NewReader(body), sync.OnceFunc(change)})
		request.Header.Set("Authorization", "Bearer "+jwt)
		request.Header.Set("Content-Type", "application/json")
		answer := httptest.NewRecorder()
		s.API.Handler().ServeHTTP(answer, request)
		return answer.Code
	}
	trust := func(keys *idptest.Provider) func() {
		return func() { s.register(Object{"url": provider.URL, "jwks": jsontext.Value(keys.JWKS()), "replace": true}) }
	}
	if status := verifyWhile(trust(provider)); status != 503 {
		t.Errorf("with its key kept, got %d", status)
	}
	if status := verifyWhile(trust(idptest.Start(t))); status != 401 {
		t.Errorf("with its key dropped, got %d", status)
	}
	trust(provider)()
	wantVerdict(s.bearer(jwt), jsontext.Value(body), accepted)
}

func TestNoTokenOrBindingIsNamedAfterAnotherKindOfActor(t *testing.T) {
	s := newSite(t)
	provider, _ := s.cluster()
	for _, name := range []string{"sso:ada@example.com", "SSO:ada@example.com", "verifierd", "key holder", "key set"} {
		wantProblem(t, s.Admin.Do("POST", "/admin/tokens", api.CreateToken{Name: name, Role: api.RoleAdmin}), 400, "name must not")
		wantProblem(t, s.Admin.Do("POST", "/admin/bindings", bindingOf(provider.URL, "job", name, api.RoleAdmin)), 400, "name must not")
	}
}

func TestAnIssuerThatHangsDelaysOnlyItsOwnCallers(t *testing.T) {
	s := newSite(t)
	healthy, _ := s.cluster()
	hanging, _ := s.cluster()
	asked, release := make(chan bool, 8), make(chan bool)
	hanging.Handle("/keys", func(w http.ResponseWriter, r *http.Request) {
		asked <- true
		<-release
		http.NotFound(w, r)
	})
	var waiting sync.WaitGroup
	for range 20 {
		waiting.Go(func() { wantProblem(t, s.try(hanging.JWT("pod", nil)), 503, "could not be fetched") })
	}
	<-asked
	wantVerdict(s.bearer(healthy.JWT("pod", nil)), s.leaf().Request(), accepted)
	wantVerdict(s.billing, s.leaf().Request(), accepted)
	s.revoke(s.bolt)
	close(release)
	waiting.Wait()
}

func TestKeysAreFetchedOnlyFromWhereTheAdminSaid(t *testing.T) {
	s := newSite(t)
	provider := idptest.Start(t)
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/keys":
			_, _ = w.Write(provider.JWKS())
		case "/moved":
			http.Redirect(w, r, "/keys", http.StatusFound)
		case "/huge":
			_, _ = w.Write(append(provider.JWKS(), strings.Repeat(" ", 1<<20)...))
		default:
			idptest.Answer(Object{"issuer": "https://" + r.Host, "jwks_uri": provider.URL + "/keys"})(w, r)
		}
	}))
	defer secure.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))
	s.register(Object{"url": secure.URL})
	s.bind(secure.URL, "pod", "billing", api.RoleConsumer)
	jwt := provider.JWT("pod", idptest.Claims{"iss": secure.URL})
	var issuer api.Issuer
	for _, c := range []struct {
		settings Object
		status   int
	}{
		{Object{"jwks_url": secure.URL + "/keys", "ca_certificates": ca}, 200},
		{Object{"jwks_url": secure.URL + "/keys"}, 503},
		{Object{"jwks_url": secure.URL + "/moved", "ca_certificates": ca}, 503},
		{Object{"jwks_url": secure.URL + "/huge", "ca_certificates": ca}, 503},
		{Object{"ca_certificates": ca}, 503}, // Its discovery leads from HTTPS to HTTP.
		{Object{"jwks": jsontext.Value(idptest.Start(t).JWKS())}, 401},
		{Object{"jwks": jsontext.Value(provider.JWKS())}, 200},
	} {
		issuer = s.register(With(With(c.settings, "url", secure.URL), "replace", true))
		if got := s.try(jwt).Status; got != c.status {
			t.Errorf("%.100v: got %d, want %d", c.settings, got, c.status)
		}
	}

	s.Admin.Do("DELETE", "/admin/issuers/"+issuer.ID.String(), nil).Want(204)
	s.try(jwt).Want(401)
	s.register(Object{"url": secure.URL, "jwks": jsontext.Value(provider.JWKS())})
	wantProblem(t, s.try(jwt), 401, "no binding")
}

func TestBadIssuersAndBindingsAreRefused(t *testing.T) {
	s := newSite(t)
	provider, binding := s.cluster()
	const url = "https://issuer.example"
	for detail, issuer := range map[string]Object{
		"https":       {"url": "http://issuer.example"},
		"white space": {"url": url + " "},
		"password":    {"url": url, "jwks_url": "https://a:b@issuer.example"},
		"private":     {"url": url, "jwks": jose.JSONWebKeySet{Keys: []jose.JSONWebKey{provider.Key()}}},
		"symmetric":   {"url": url, "jwks": Object{"keys": []Object{{"kty": "oct", "k": "c2VjcmV0"}}}},
		"no public":   {"url": url, "jwks": Object{"keys": []Object{{"kty": "RSA", "n": "3q2-7w", "e": "AQAB"}}}},
		"leave out":   {"url": url, "jwks": jsontext.Value(provider.JWKS()), "jwks_url": url},
		"PEM":         {"url": url, "ca_certificates": "none"},
	} {
		wantProblem(t, s.Admin.Do("POST", "/admin/issuers", issuer), 400, detail)
	}
	wantProblem(t, s.Admin.Do("POST", "/admin/issuers", Object{"url": provider.URL}), 409, "replace")
	create := func(request api.CreateBinding) *servertest.Reply {
		return s.Admin.Do("POST", "/admin/bindings", request)
	}
	wantProblem(t, create(bindingOf(url, "pod", "billing", api.RoleConsumer)), 409, "register it first")
	wantProblem(t, create(bindingOf(provider.URL, "pod", "billing", api.RoleAdmin)), 409, binding.ID.String())
	wantProblem(t, create(bindingOf(provider.URL, "", "billing", api.RoleConsumer)), 400, "subject")
	wantProblem(t, create(bindingOf(provider.URL, "job", "billing", "root")), 400, "role")
	create(bindingOf(provider.URL, "pod", "billing", api.RoleConsumer)).Want(200)
	for _, list := range []string{"/admin/issuers", "/admin/bindings"} {
		if items := servertest.Decode[api.Page[any]](s.Admin.Do("GET", list, nil), 200).Items; len(items) != 1 {
			t.Errorf("%s lists %v", list, items)
		}
		s.Admin.Do("DELETE", list+"/"+uuid.NewString(), nil).Want(404)
	}
}

func TestForgedIssuersAndBindingsAreIgnored(t *testing.T) {
	s := newSite(t)
	provider, _ := s.cluster()
	forger := idptest.Start(t)
	next := s.API.Registry.Cached().Version + 1
	s.forgeEvent(next, registry.Record{Event: api.Event{Action: api.IssuerRegisteredAction, Issuer: &api.Issuer{ID: uuid.New(), IssuerSettings: api.IssuerSettings{URL: forger.URL}}}})
	s.forgeEvent(next, registry.Record{Event: api.Event{Action: api.BindingCreatedAction, Binding: &api.Binding{
		ID: uuid.New(), Workload: bindingOf(provider.URL, "intruder", "", "").Workload, Name: "intruder", Role: api.RoleAdmin,
	}}})
	wantProblem(t, s.try(forger.JWT("pod", nil)), 401, "not signed")
	wantProblem(t, s.try(provider.JWT("intruder", nil)), 401, "no binding")
	if forger.Fetches() > 0 {
		t.Error("the forged issuer was contacted")
	}
}

func TestAChangeChecksItsCallerAgainUnderTheLock(t *testing.T) {
	s := newSite(t)
	provider := idptest.Start(t)
	s.register(Object{"url": provider.URL})
	binding := s.bind(provider.URL, "job", "deploy", api.RoleAdmin)
	request := httptest.NewRequest("GET", "/", nil)
	request.Header.Set("Authorization", "Bearer "+provider.JWT("job", nil))
	workload := must.Get(s.API.Auth.Bearer(request))
	person := &auth.Principal{Name: "sso:Ada@example.com", Role: api.RoleAdmin, SignOn: &auth.SignOn{ExpiresAt: time.Now().Add(time.Hour)}}
	change := func(caller *auth.Principal) error {
		_, err := s.API.Registry.CreateToken(t.Context(), registry.By(caller), &api.CreateToken{Name: "late", Role: api.RoleAdmin})
		return err
	}
	must.Do(errors.Join(change(workload), change(person)))

	other := s.Admin.At(s.Another().URL)
	other.Do("DELETE", "/admin/bindings/"+binding.ID.String(), nil).Want(204)
	other.Do("POST", "/admin/sessions/end", Object{"name": "sso:ada@example.com"}).Want(204)
	wantProblem(t, other.Do("POST", "/admin/sessions/end", Object{"name": "ada@example.com"}), 400, "sso:")
	for _, caller := range []*auth.Principal{workload, person} {
		if err := change(caller); !errors.Is(err, auth.ErrUnauthenticated) {
			t.Errorf("%s: got %v", caller.Name, err)
		}
	}
}
