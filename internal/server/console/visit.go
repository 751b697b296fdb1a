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
	"github.com/verifierd/verifierd/internal/auth/authn"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/problem"
)

const (
	// pageSize is how many rows a list shows at once.
	pageSize = 50
	// maxParameters is more than any page takes.
	maxParameters = 32
)

// A visit is one request to the console. Templates can use its exported fields and
// methods.
type visit struct {
	*Console
	w http.ResponseWriter
	r *http.Request
	// session and admitted are set by enter.
	session  authn.Session
	admitted *access.Request
	// formBytes is the size of the posted form, once it has been read.
	formBytes int64

	// Caller is nil until the session has been checked.
	Caller      *auth.Principal
	Query, Form url.Values
	Problem     *api.Problem
	Title       string
	Data        any
	// PreviousCursor leads to the page before this one of a list, or is empty if that is the first.
	// It is nil for a list that cannot go back by one page.
	PreviousCursor *string
	// ListFailed means that Problem says why the page has no list.
	ListFailed bool
	// Notice is the outcome of the form that led to this page, if one did.
	Notice *outcome
}

// readQuery parses the query. It refuses a malformed one, which would otherwise drop a
// filter and show more than was asked for.
func (v *visit) readQuery() error {
	query, err := url.ParseQuery(v.r.URL.RawQuery)
	v.Query = query
	if err != nil {
		return badRequest("the address is malformed: %.200v", err)
	}
	if len(query) > maxParameters {
		return badRequest("the address has more than %d parameters", maxParameters)
	}
	return nil
}

// enter runs a page if the request has a valid session whose role allows it.
func (v *visit) enter(p page) error {
	session, err := sessionOf(v.r)
	if err != nil {
		return err
	}
	caller, err := v.api.Auth.Session(v.r.Context(), session, v.reserveSessionCheck)
	if err != nil {
		return err
	}
	v.session = session
	v.Caller = caller
	return v.api.Admit(v.w, v.r, caller, p.operation, func(admitted *access.Request) error {
		v.admitted = admitted
		return p.handle(v)
	})
}

// reserveSessionCheck acquires an in-flight slot for the query that checks a session.
// The slot comes from a separate share, under a name that no token can have, so that
// invalid cookies cannot use up the share of the token that they name.
func (v *visit) reserveSessionCheck(name string) (release func(), err error) {
	ticket, err := v.api.Gate.Enter(v.r.Context(), "\x00"+name, admission.Admin)
	if err != nil {
		return nil, err
	}
	return ticket.Leave, nil
}

// The May methods report whether the caller's role allows an operation, so that a page
// offers only the links and forms that will work.

func (v *visit) MayReadRegistry() bool { return access.ReadRegistry.Roles.Allows(v.Caller) }
func (v *visit) MayReadEvidence() bool { return access.ReadEvidence.Roles.Allows(v.Caller) }
func (v *visit) MayReadKeys() bool     { return access.ReadKeys.Roles.Allows(v.Caller) }
func (v *visit) MayManageKeys() bool   { return access.ManageKeys.Roles.Allows(v.Caller) }
func (v *visit) MayAdminister() bool   { return access.Administer.Roles.Allows(v.Caller) }
func (v *visit) MayInvestigate() bool  { return access.Investigate.Roles.Allows(v.Caller) }
func (v *visit) MayCompare() bool      { return access.Compare.Roles.Allows(v.Caller) }
func (v *visit) MayReadContent() bool  { return access.ReadContent.Roles.Allows(v.Caller) }

// problemFor returns what to show for an error, and logs the error if it is unexpected.
func (v *visit) problemFor(err error) *api.Problem { return problem.Report(v.api.Log, v.r, err) }

// In reports whether this page lies under one of these paths.
func (v *visit) In(paths ...string) bool {
	for _, path := range paths {
		if strings.HasPrefix(v.r.URL.Path, Root+path) {
			return true
		}
	}
	return false
}

// Here returns this page's address, with the given query parameters changed.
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

// field returns a form field, without the surrounding white space that pasting adds.
func (v *visit) field(name string) string { return strings.TrimSpace(v.Form.Get(name)) }

// optional is like field, but returns nil for a field that was left empty.
func (v *visit) optional(name string) *string {
	if value := v.field(name); value != "" {
		return &value
	}
	return nil
}

// optionalTime reads a time field in which a bare length, such as 30d, lies ahead.
func (v *visit) optionalTime(name string) (*time.Time, error) {
	return v.timeField(name, filters.ParseDeadline)
}

// optionalPastTime reads one in which a bare length is an age.
func (v *visit) optionalPastTime(name string) (*time.Time, error) {
	return v.timeField(name, filters.ParseTime)
}

func (v *visit) timeField(name string, parse func(string, time.Time) (time.Time, error)) (*time.Time, error) {
	if v.field(name) == "" {
		return nil, nil
	}
	t, err := parse(v.field(name), v.now())
	if err != nil {
		return nil, badRequest("%s %v", name, err)
	}
	return &t, nil
}
