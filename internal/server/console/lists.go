package console

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/registry"
)

// historyRows is how many changes the page of a key or a deployer shows.
const historyRows = 10

// filtered adapts the handler of a page that has a form of filters. A form sends its empty fields
// too, so it redirects to the address without them, which is short enough to share.
func filtered(handle func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		tidy := url.Values{}
		for name := range v.Query {
			if strings.TrimSpace(v.Query.Get(name)) != "" {
				tidy.Set(name, v.Query.Get(name))
			}
		}
		if len(tidy) < len(v.Query) {
			v.Query = tidy
			return v.redirect(v.Here())
		}
		return handle(v)
	}
}

// renderList renders a page with a form of filters. If the list could not be found, the page is
// shown with the cause, so that the form keeps what was typed.
func (v *visit) renderList(page, title string, data any, err error) error {
	if errors.Is(err, auth.ErrUnauthenticated) {
		return err
	}
	if err != nil {
		v.Problem = v.problemFor(err)
		v.ListFailed = true
	}
	return v.render(page, title, data)
}

// A finder is the form that searches and sorts a list of keys, deployers or tokens.
type finder struct {
	Action, Placeholder string
	Query               url.Values
	Statuses, Sorts     []string
}

// Finder returns the form for the list with this name.
func (v *visit) Finder(list string) finder {
	f := finder{Action: link("/" + list), Query: v.Query, Sorts: registry.Sorts}
	switch list {
	case "keys":
		f.Statuses = registry.KeyStatuses
		f.Placeholder = "Deployer, start of an id, or public key"
	case "deployers":
		f.Statuses = registry.DeployerStatuses
		f.Placeholder = "Part of a name, or a public key"
	case "tokens":
		f.Statuses = registry.TokenStatuses
		f.Placeholder = "Part of a name, or start of an id"
	}
	return f
}

// IsFiltered reports whether the query narrows the page's list.
func (v *visit) IsFiltered() bool {
	typed := v.typedFilters()
	typed.Del("sort")
	return len(typed) > 0
}

// A pager holds the links to the other pages of a list. An empty one is not shown.
type pager struct {
	First, Previous, Next string
	// ByAge means that the list is newest first.
	ByAge bool
}

// Pager returns the links for a page of a list that has this next cursor.
func (v *visit) Pager(next *string) pager {
	p := pager{ByAge: slices.Contains([]string{"", "newest"}, v.Query.Get("sort"))}
	if v.Query.Has("cursor") {
		p.First = v.Here("cursor", "")
		if v.PreviousCursor != nil {
			p.Previous = v.Here("cursor", *v.PreviousCursor)
		}
	}
	if next != nil {
		p.Next = v.Here("cursor", *next)
	}
	return p
}

type changesPage struct {
	api.Page[api.Event]
	Actions []api.Action
}

func listChanges(v *visit) error {
	events, err := v.findChanges()
	v.PreviousCursor = &events.PreviousCursor
	return v.renderList("changes", "Changes", changesPage{events.Page, v.admitted.Snapshot.Actions(v.Caller.Role)}, err)
}

func (v *visit) findChanges() (none registry.Found[api.Event], err error) {
	query, err := filters.Resolve(v.typedFilters(), v.now())
	if err != nil {
		return none, err
	}
	known := filters.Names(filters.Events)
	for name := range query {
		if !slices.Contains(known, name) {
			return none, badRequest("unknown filter %.64q: choose from %q", name, known)
		}
		query.Set(name, strings.TrimSpace(query.Get(name)))
	}
	filter, err := registry.ParseEventFilter(query)
	if err != nil {
		return none, err
	}
	return v.admitted.Snapshot.FindEvents(v.Caller.Role, filter, v.paging())
}

// A history is the latest changes to one key or deployer.
type history struct {
	Events []api.Event
	// Href is the address that lists all of them.
	Href string
}

// history returns the changes that match one filter, or nil if the caller may not read changes.
func (v *visit) history(name, value string) (*history, error) {
	if !v.MayReadRegistry() {
		return nil, nil
	}
	filter, err := registry.ParseEventFilter(url.Values{name: {value}})
	if err != nil {
		return nil, err
	}
	found, err := v.admitted.Snapshot.FindEvents(v.Caller.Role, filter, registry.Paging{Limit: historyRows})
	return &history{found.Items, link("/changes", name, value)}, err
}
