package console

import (
	"encoding"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/httpapi"
	"github.com/verifierd/verifierd/internal/service"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// pageSize is how many rows a list shows at once.
	pageSize = 50
	// maxParameters is more than any page takes.
	maxParameters = 32
)

// A visit is one request. Templates see its exported members.
type visit struct {
	*Console
	w        http.ResponseWriter
	r        *http.Request
	admitted *httpapi.Visit

	// Caller is nil until the session has been checked.
	Caller      *auth.Principal
	Query, Form url.Values
	Problem     *api.Problem
	Title       string
	Data        any
}

// readQuery refuses a damaged address, which would otherwise lose a filter and show more than was meant.
func (v *visit) readQuery() (err error) {
	if v.Query, err = url.ParseQuery(v.r.URL.RawQuery); err != nil {
		return badRequest("the address is malformed: %.200v", err)
	} else if len(v.Query) > maxParameters {
		return badRequest("the address has more than %d parameters", maxParameters)
	}
	return nil
}

// enter runs a page for the holder of a live session whose role allows it.
// A cookie that names no token is refused before it costs a place or a session query.
func (v *visit) enter(p page) error {
	session, ok := sessionOf(v.r)
	if !ok {
		return service.ErrUnauthorized
	}
	caller, err := v.api.Identify(v.r, func(s *registry.Snapshot, now time.Time) *api.Token { return s.Token(session.tokenID, now) })
	if err != nil {
		return err
	}
	if err := v.checkSession(caller, session); err != nil {
		return err
	}
	operation := v.operations[p.operation]
	return operation.Admit(v.w, v.r, caller, func(admitted *httpapi.Visit) error {
		v.Caller, v.admitted = caller, admitted
		if err := operation.Permit(caller); err != nil {
			return err
		}
		return p.handle(v)
	})
}

// checkSession has a share of its own, so that a cookie that has ended takes nothing of its token's.
func (v *visit) checkSession(caller *auth.Principal, s session) error {
	ticket, err := v.api.Gate.Enter(v.r.Context(), "\x00"+caller.Name, admission.Admin)
	if err != nil {
		return err
	}
	defer ticket.Leave()
	return v.sessions.check(v.r.Context(), s, v.now())
}

// May reports whether the caller's role has one of the API's routes.
func (v *visit) May(operation string) bool {
	return v.Caller != nil && v.operations[operation].Permit(v.Caller) == nil
}

// In reports whether this page lies under one of these paths.
func (v *visit) In(paths ...string) bool {
	for _, path := range paths {
		if strings.HasPrefix(v.r.URL.Path, Root+path) {
			return true
		}
	}
	return false
}

// Here is this page's address, with some of its query changed.
func (v *visit) Here(pairs ...string) string {
	return linkWith(strings.TrimPrefix(v.r.URL.Path, Root), v.Query, pairs...)
}

func (v *visit) now() time.Time { return v.api.Service.Now() }

func (v *visit) paging() registry.Paging {
	return registry.Paging{Limit: pageSize, Cursor: v.Query.Get("cursor")}
}

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.r, to, http.StatusSeeOther)
	return nil
}

func (v *visit) pathID(into encoding.TextUnmarshaler) error {
	if err := into.UnmarshalText([]byte(chi.URLParam(v.r, "id"))); err != nil {
		return badRequest("the id in the address is malformed: %.100v", err)
	}
	return nil
}

// field returns a form's field, less the white space that comes with pasting.
func (v *visit) field(name string) string { return strings.TrimSpace(v.Form.Get(name)) }

// optional is field, or nil for one that was left empty.
func (v *visit) optional(name string) *string {
	if value := v.field(name); value != "" {
		return &value
	}
	return nil
}

func (v *visit) optionalTime(name string) (*time.Time, error) {
	if v.field(name) == "" {
		return nil, nil
	}
	t, err := receipt.ParseTime(v.field(name))
	if err != nil {
		return nil, badRequest("%s %v", name, err)
	}
	return &t, nil
}
