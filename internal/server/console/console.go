// Package console serves the web console. Its pages are rendered on the server and use no
// JavaScript. Each page names an access.Operation, as each API route does, so the same
// roles and limits apply to both.
package console

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/internal/server/httpapi"
	"github.com/verifierd/verifierd/internal/server/problem"
)

// Root is where the console is mounted.
const Root = "/console"

const contentPolicy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

// maxFormBytes limits the size of every form except those that take a bundle or a file.
const maxFormBytes = 1 << 20

// Console serves the pages.
type Console struct {
	api *httpapi.API
}

// A page is one method and path.
type page struct {
	method, path string
	// operation says who may open the page, and under which limits.
	operation *access.Operation
	handle    func(*visit) error
}

func pages() []page {
	return []page{
		{"GET", "/", access.OpenConsole, overview},
		{"POST", "/sign-out", access.UseConsole, signOut},
		{"GET", "/search", access.ReadEvidence, filtered(search)},
		{"POST", "/search", access.SearchForFile, form(searchForFile, showFileForm)},
		{"GET", "/deposits", access.ReadEvidence, listDeposits},
		{"GET", "/export", access.ReadEvidence, export},
		{"GET", "/verdicts/{id}", access.ReadEvidence, showVerdict},
		{"GET", "/verdicts/{id}/evidence", access.ReadEvidence, downloadEvidence},
		{"GET", "/receipts/{id}", access.ReadHistory, showReceipt},
		{"GET", "/compare", access.Compare, compareRuns},
		// This is a POST because an admin's read is recorded, and following a link must not cause that.
		{"POST", "/receipts/{id}/content", access.ReadContent, form(showContent, showReceipt)},
		// A refused erasure shows the receipt's history.
		{"POST", "/receipts/{id}/erase", access.EraseContent.Judging(), change(eraseContent, showReceipt)},
		{"GET", "/inspect", access.PrepareInspection, showInspect},
		{"POST", "/inspect", access.Inspect.Judging(), form(inspect, showInspect)},
		{"GET", "/keys", access.ReadKeys, filtered(listKeys)},
		{"POST", "/keys", access.ManageKeys, change(pinKey, listKeys)},
		{"GET", "/keys/{id}", access.ReadKeys, showKey("")},
		{"GET", "/keys/{id}/retire", access.ManageKeys, showKey("retire")},
		{"POST", "/keys/{id}/retire", access.ManageKeys, change(retireKey, showKey("retire"))},
		{"GET", "/keys/{id}/revoke", access.ManageKeys, showKey("revoke")},
		{"POST", "/keys/{id}/revoke", access.ManageKeys, change(revokeKey, showKey("revoke"))},
		{"GET", "/deployers", access.ReadKeys, filtered(listDeployers)},
		// The name is in the query, since a browser would resolve one such as ".." in a path.
		{"GET", "/deployer", access.ReadKeys, showDeployer},
		{"POST", "/deployer", access.Administer, change(patchDeployer, showDeployer)},
		{"GET", "/changes", access.ReadRegistry, filtered(listChanges)},
		{"GET", "/tokens", access.Administer, filtered(listTokens)},
		{"POST", "/tokens", access.Administer, change(createToken, listTokens)},
		{"POST", "/tokens/{id}/delete", access.Administer, change(deleteToken, listTokens)},
		{"GET", "/approvals", access.ReadKeys, listApprovals},
		{"POST", "/approvals", access.ManageKeys, change(approveKey, listApprovals)},
		{"GET", "/consumers", access.ReadRegistry, filtered(listConsumers)},
		{"GET", "/consumer", access.Investigate, showConsumer},
		{"GET", "/policies", access.ReadRegistry, filtered(listPolicies)},
		{"GET", "/policy", access.Investigate, filtered(showPolicy)},
		{"POST", "/policy/mode", access.Administer, change(setPolicyMode, showPolicy)},
		{"POST", "/policy/delete", access.Administer, change(deletePolicy, showPolicy)},
		{"GET", "/policy/edit", access.Administer, showPolicyEditor},
		{"POST", "/policy/edit", access.Administer, change(savePolicy, showPolicyEditor)},
		{"POST", "/policy/backtest", access.Administer, form(backtestPolicy, showPolicyEditor)},
		{"GET", "/webhooks", access.Administer, listWebhooks},
		{"POST", "/webhooks", access.Administer, change(createWebhook, listWebhooks)},
		{"GET", "/webhooks/{id}", access.Administer, showWebhook},
		{"POST", "/webhooks/{id}", access.Administer, change(resendDelivery, showWebhook)},
		{"POST", "/webhooks/{id}/delete", access.Administer, change(deleteWebhook, showWebhook)},
	}
}

// New returns the console's handler, which must be mounted at Root.
func New(a *httpapi.API) http.Handler {
	c := &Console{api: a}
	crossOrigin := http.NewCrossOriginProtection()
	crossOrigin.SetDenyHandler(c.refuse(http.StatusForbidden, "this form was sent from another site, so nothing was done"))
	router := chi.NewRouter()
	router.Use(securityHeaders, crossOrigin.Handler)
	httpapi.Register(router, "GET", "/static/{name}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "static/"+chi.URLParam(r, "name"))
	})
	httpapi.Register(router, "GET", "/sign-in", c.open(showSignIn))
	httpapi.Register(router, "POST", "/sign-in", c.open(signIn))
	if a.Auth.SSO != nil {
		httpapi.Register(router, "GET", "/sso/start", c.open(startSignOn))
		httpapi.Register(router, "GET", "/sso/callback", c.open(finishSignOn))
	}
	for _, p := range pages() {
		httpapi.Register(router, p.method, p.path, c.open(func(v *visit) error { return v.enter(p) }))
	}
	httpapi.HandleUnrouted(router,
		c.refuse(http.StatusNotFound, "there is no such page"),
		c.refuse(http.StatusMethodNotAllowed, "this address cannot be opened that way"))
	return router
}

func securityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		next.ServeHTTP(w, r)
	})
}

func (c *Console) refuse(status int, why string) http.HandlerFunc {
	return c.open(func(*visit) error { return api.Problemf(status, "%s", why) })
}

// open serves a handler without requiring a session, and turns its error or panic into a page.
func (c *Console) open(handle func(*visit) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Console: c, r: r}
		err := problem.Recover(w, func(w http.ResponseWriter) error {
			v.w = w
			if err := v.readQuery(); err != nil {
				return err
			}
			return handle(v)
		})
		if errors.Is(err, auth.ErrUnauthenticated) && r.Method == http.MethodPost && !v.In("/sign-out") {
			err = v.reportNotDone()
		}
		switch {
		case errors.Is(err, auth.ErrUnauthenticated):
			v.askToSignIn()
		case err != nil:
			v.showError(err)
		}
	}
}

func (v *visit) showError(err error) {
	v.Problem = v.problemFor(err)
	v.w.Header().Del("Content-Disposition")
	if v.Problem.Status == http.StatusServiceUnavailable {
		v.w.Header().Set("Retry-After", "1")
	}
	if err := v.render("error", v.Problem.Title, nil); err != nil {
		http.Error(v.w, v.problemFor(err).Detail, http.StatusInternalServerError)
	}
}

// reportNotDone answers a form whose session has ended. A plain redirect to the
// sign-in page would let the user believe that the form had been acted on.
func (v *visit) reportNotDone() error {
	v.Caller = nil
	v.Query = url.Values{"next": {destination(v.r.Referer())}}
	v.Problem = api.Problemf(http.StatusForbidden, "your session had ended, so nothing was done: sign in, and then do it again")
	return showSignIn(v)
}

// form returns a handler that reads a posted form and acts on it. If the form is
// refused, the handler shows its page again, with the cause and what was typed.
func form(act, showAgain func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		limit := int64(maxFormBytes)
		if v.In("/inspect", "/search") {
			limit = api.MaxBodyBytes
		}
		var denied error
		err := v.admitted.WithBody("a form", limit, func(body []byte) error {
			denied = v.confirmAgain()
			if denied != nil {
				return denied
			}
			if err := v.parseForm(body, limit); err != nil {
				return err
			}
			return act(v)
		})
		refusal, expected := problem.Expected(err)
		if !expected || denied != nil || errors.Is(err, auth.ErrUnauthenticated) {
			return err
		}
		v.Problem = refusal
		return showAgain(v)
	}
}

// confirmAgain repeats the checks that admitted the request. While a body was arriving,
// the user may have signed out, their token may have been deleted, or verdicts may have stopped.
func (v *visit) confirmAgain() error {
	if err := v.admitted.Confirm(); err != nil {
		return err
	}
	return v.api.Auth.CheckSession(v.r.Context(), v.session)
}

func (v *visit) parseForm(body []byte, limit int64) error {
	v.r.Body = io.NopCloser(bytes.NewReader(body))
	// The whole body is within the memory limit given here, so no part is written to disk.
	err := cmp.Or(v.r.ParseForm(), v.r.ParseMultipartForm(limit))
	if err != nil && !errors.Is(err, http.ErrNotMultipart) {
		return badRequest("the form is malformed: %.200v", err)
	}
	v.Form = v.r.PostForm
	v.formBytes = int64(len(body))
	return nil
}

func badRequest(format string, args ...any) error {
	return errkind.Invalid.Errorf(format, args...)
}

// nothingChanged returns the error for a form that asks for the current state. The API
// treats such a request as a successful retry, but a person would think that their change
// had been recorded.
func nothingChanged(why string) error {
	return errkind.Conflict.Errorf("nothing was changed or recorded, because %s", why)
}

// link returns the address of a page. The pairs are the query's names and values,
// alternating.
func link(path string, pairs ...string) string { return linkWith(path, nil, pairs...) }

// linkWith is like link, but starts from the query in base. An empty value removes its
// parameter.
func linkWith(path string, base url.Values, pairs ...string) string {
	query := url.Values{}
	for name := range base {
		if value := base.Get(name); value != "" {
			query.Set(name, value)
		}
	}
	for i := 0; i < len(pairs); i += 2 {
		query.Set(pairs[i], pairs[i+1])
		if pairs[i+1] == "" {
			query.Del(pairs[i])
		}
	}
	return (&url.URL{Path: Root + path, RawQuery: query.Encode()}).String()
}
