// Package console serves the web console: pages that the server renders, with
// no script. Each page works in the name of one of the API's routes, which
// decides who may see it and what it may take of the replica.
package console

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/httpapi"
	"github.com/verifierd/verifierd/internal/service"
)

// Root is where the console is mounted.
const Root = "/console"

const contentPolicy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

// maxFormBytes bounds every form but the one that takes a bundle.
const maxFormBytes = 1 << 20

// Console serves the pages.
type Console struct {
	api        *httpapi.API
	operations map[string]*httpapi.Operation
	sessions   sessions
}

// A page is one method and path.
type page struct {
	method, path string
	operation    string
	handle       func(*visit) error
}

// anyone is an operation that every role has.
const anyone = "POST /inspect"

func pages() []page {
	return []page{
		{"GET", "/", "GET /verdicts", overview},
		{"POST", "/sign-out", anyone, signOut},
		{"GET", "/search", "GET /verdicts", search},
		{"GET", "/export", "GET /verdicts", export},
		{"GET", "/verdicts/{id}", "GET /verdicts/{id}", showVerdict},
		{"GET", "/verdicts/{id}/evidence", "GET /verdicts/{id}/evidence", downloadEvidence},
		{"GET", "/receipts/{id}", "GET /receipts/{id}/history", showReceipt},
		{"GET", "/receipts/{id}/compare", "GET /receipts/{id}/compare/{other}", compareTraces},
		// An admin's reading goes on record, so no link may cause it.
		{"POST", "/receipts/{id}/content", "GET /receipts/{id}/replay", form(showContent, showReceipt)},
		{"POST", "/receipts/{id}/erase", "DELETE /receipts/{id}/content", form(eraseContent, showReceipt)},
		{"GET", "/inspect", "POST /inspect", showInspect},
		{"POST", "/inspect", "POST /inspect", form(inspect, showInspect)},
		{"GET", "/keys", "GET /admin/keys", listKeys},
		{"POST", "/keys", "POST /admin/keys", form(pinKey, listKeys)},
		{"GET", "/keys/{id}", "GET /admin/keys/{key_id}", showKey("")},
		{"GET", "/keys/{id}/retire", "POST /admin/keys/{key_id}/retire", showKey("retire")},
		{"POST", "/keys/{id}/retire", "POST /admin/keys/{key_id}/retire", form(retireKey, showKey("retire"))},
		{"GET", "/keys/{id}/revoke", "POST /admin/keys/{key_id}/revoke", showKey("revoke")},
		{"POST", "/keys/{id}/revoke", "POST /admin/keys/{key_id}/revoke", form(revokeKey, showKey("revoke"))},
		{"GET", "/deployers", "GET /admin/deployers", listDeployers},
		// The name is in the query, since a browser would resolve one such as ".." in a path.
		{"GET", "/deployer", "GET /admin/deployers/{name}", showDeployer},
		{"POST", "/deployer", "PATCH /admin/deployers/{name}", form(patchDeployer, showDeployer)},
		{"GET", "/changes", "GET /admin/events", listChanges},
		{"GET", "/tokens", "GET /admin/tokens", listTokens},
		{"POST", "/tokens", "POST /admin/tokens", form(createToken, listTokens)},
		{"POST", "/tokens/{id}/delete", "DELETE /admin/tokens/{id}", form(deleteToken, listTokens)},
	}
}

// New returns the handler to mount at Root. Sessions are kept through pool.
func New(a *httpapi.API, pool *pgxpool.Pool) http.Handler {
	c := &Console{api: a, operations: a.Operations(), sessions: sessions{pool: pool, registry: a.Registry, alarm: a.Translog.Keyring.Alarm}}
	crossOrigin := http.NewCrossOriginProtection()
	crossOrigin.SetDenyHandler(c.refuse(http.StatusForbidden, "this form was sent from another site, so nothing was done"))
	router := chi.NewRouter()
	router.Use(protect, crossOrigin.Handler)
	router.Get("/static/{name}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "static/"+chi.URLParam(r, "name"))
	})
	router.Get("/sign-in", c.open(showSignIn))
	router.Post("/sign-in", c.open(signIn))
	for _, p := range pages() {
		router.Method(p.method, p.path, c.open(func(v *visit) error { return v.enter(p) }))
	}
	router.NotFound(c.refuse(http.StatusNotFound, "there is no such page"))
	router.MethodNotAllowed(c.refuse(http.StatusMethodNotAllowed, "this address cannot be opened that way"))
	return router
}

func protect(next http.Handler) http.Handler {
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

// open serves a handler to anybody, and turns its error into a page.
func (c *Console) open(handle func(*visit) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Console: c, w: w, r: r}
		err := v.readQuery()
		if err == nil {
			err = handle(v)
		}
		if errors.Is(err, service.ErrUnauthorized) && r.Method == http.MethodPost && !v.In("/sign-out") {
			err = v.reportNotDone()
		}
		switch {
		case errors.Is(err, service.ErrUnauthorized):
			v.askToSignIn()
		case err != nil:
			v.Problem = c.api.Problem(r, err)
			w.Header().Del("Content-Disposition")
			if v.Problem.Status == http.StatusServiceUnavailable {
				w.Header().Set("Retry-After", "1")
			}
			if err := v.render("error", v.Problem.Title, nil); err != nil {
				http.Error(w, c.api.Problem(r, err).Detail, http.StatusInternalServerError)
			}
		}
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

// form reads a posted form and acts on it. If that is refused, it shows the
// form's page again, with the cause and what was typed.
func form(act, showAgain func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		limit := int64(maxFormBytes)
		if v.r.URL.Path == Root+"/inspect" {
			limit = api.MaxBodyBytes
		}
		err := v.admitted.WithBody(limit, func(body []byte) error {
			// The user may have signed out while the body was on its way.
			session, _ := sessionOf(v.r)
			if err := v.sessions.check(v.r.Context(), session, v.now()); err != nil {
				return err
			}
			v.r.Body = io.NopCloser(bytes.NewReader(body))
			// The whole body fits in the memory allowed, so no part goes to disk.
			err := cmp.Or(v.r.ParseForm(), v.r.ParseMultipartForm(limit))
			if err != nil && !errors.Is(err, http.ErrNotMultipart) {
				return badRequest("the form is malformed: %.200v", err)
			}
			v.Form = v.r.PostForm
			return act(v)
		})
		if problem, ok := httpapi.AsProblem(err); ok && !errors.Is(err, service.ErrUnauthorized) {
			v.Problem = problem
			return showAgain(v)
		}
		return err
	}
}

func badRequest(format string, args ...any) error {
	return api.Problemf(http.StatusBadRequest, format, args...)
}

// nothingChanged is for a form that asks for what is so already. The API treats
// that as a retry, but a person would think that their change was on record.
func nothingChanged(why string) error {
	return api.Problemf(http.StatusConflict, "nothing was changed or recorded, because %s", why)
}

// link returns the address of a page, with names and values in turn as its query.
func link(path string, pairs ...string) string { return linkWith(path, nil, pairs...) }

// linkWith is link on top of another query. An empty value removes its name.
func linkWith(path string, base url.Values, pairs ...string) string {
	query := url.Values{}
	for name := range base {
		if value := base.Get(name); value != "" {
			query.Set(name, value)
		}
	}
	for i := 0; i < len(pairs); i += 2 {
		if query.Set(pairs[i], pairs[i+1]); pairs[i+1] == "" {
			query.Del(pairs[i])
		}
	}
	return (&url.URL{Path: Root + path, RawQuery: query.Encode()}).String()
}
