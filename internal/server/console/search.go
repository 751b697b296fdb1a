package console

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/problem"
	"github.com/verifierd/verifierd/receipt"
)

const depositsShown = 5

// commonFilters have their own controls on the page, so the search box is never read as
// one of them.
var commonFilters = []string{filters.Accepted, filters.Since, filters.Until}

type searchPage struct {
	// Filters are the filters in force, including the one that the search box was read as.
	Filters url.Values
	// Readings are the filters under which the search box's text finds something. The page
	// shows the results of the first.
	Readings []string
	// Shortcuts link to the key, deployer or receipt that the filters name.
	Shortcuts []shortcut
	Verdicts  api.Page[api.Verdict]
	Deposits  api.Page[api.Deposit]

	Reasons []api.Reason
	Others  []string
}

type shortcut struct{ Kind, Name, Href string }

// With returns the address of this search, with the given filters changed.
func (p *searchPage) With(pairs ...string) string { return linkWith("/search", p.Filters, pairs...) }

// Export returns the address that downloads every match in one file.
func (p *searchPage) Export(format string) string {
	return linkWith("/export", p.Filters, "format", format)
}

func search(v *visit) error {
	// A form sends its empty fields too. Dropping them makes the address short enough to share.
	for name := range v.Query {
		if v.Query.Get(name) == "" {
			return v.redirect(v.Here())
		}
	}
	// People share addresses, so redirect to one without the salt. The search below reports a malformed salt.
	if applied, err := investigate.ApplySalt(v.Query); err == nil && v.Query.Has(filters.OutputSalt) {
		return v.redirect(linkWith("/search", applied))
	}
	text := strings.TrimSpace(v.Query.Get("q"))
	if id, err := uuid.Parse(text); err == nil {
		if _, err := ledger.Read(v.r.Context(), v.api.Reads, v.api.Registry, v.Caller, id); err == nil {
			return v.redirect(link("/verdicts/" + id.String()))
		} else if !hasStatus(err, http.StatusNotFound) {
			return err
		}
	}
	page := &searchPage{Filters: maps.Clone(v.Query), Reasons: api.Reasons()}
	page.Others = slices.DeleteFunc(slices.Clone(filters.Names(filters.Verdicts)), func(name string) bool {
		return name == "reason" || slices.Contains(commonFilters, name)
	})
	page.Filters.Del("q")
	page.Filters.Del("cursor")
	if err := page.find(v, text); hasStatus(err, http.StatusBadRequest) {
		v.Problem = v.problemFor(err)
	} else if err != nil {
		return err
	}
	return v.render("search", "Search", page)
}

func hasStatus(err error, status int) bool {
	refusal, ok := problem.Expected(err)
	return ok && refusal.Status == status
}

func (p *searchPage) find(v *visit, text string) (err error) {
	ctx := v.r.Context()
	investigator := v.api.Investigator
	if text != "" {
		if err := p.interpret(v, text); err != nil {
			return err
		}
	}
	if err := p.addShortcuts(v, text); err != nil || text != "" && p.Readings == nil {
		return err
	}
	p.Verdicts, err = investigator.Verdicts(ctx, v.Caller, p.Filters, v.paging())
	if err != nil || v.Query.Has("cursor") {
		return err
	}
	// Deposits have no outcome and no consumer, so those filters rule them out.
	p.Deposits, err = investigator.Deposits(ctx, v.Caller, p.Filters, registry.Paging{Limit: depositsShown})
	if hasStatus(err, http.StatusBadRequest) {
		return nil
	}
	return err
}

// interpret tries the search box's text as the value of each filter that is not set, and
// records those that find something. Filters for which the text is malformed are skipped.
func (p *searchPage) interpret(v *visit, text string) error {
	one := registry.Paging{Limit: 1}
	if len(p.Filters) > 0 { // An error in the other filters must be reported, and not look like no match.
		if _, err := v.api.Investigator.Verdicts(v.r.Context(), v.Caller, p.Filters, one); err != nil {
			return err
		}
	}
	for _, name := range filters.Names(filters.Verdicts) {
		if slices.Contains(commonFilters, name) || name == filters.OutputSalt || p.Filters.Has(name) && p.Filters.Get(name) != text {
			continue
		}
		candidate := maps.Clone(p.Filters)
		candidate.Set(name, text)
		found, err := v.api.Investigator.Verdicts(v.r.Context(), v.Caller, candidate, one)
		if err != nil && !hasStatus(err, http.StatusBadRequest) {
			return err
		}
		if len(found.Items) > 0 {
			p.Readings = append(p.Readings, name)
		}
	}
	if p.Readings != nil {
		p.Filters.Set(p.Readings[0], text)
	}
	return nil
}

func (p *searchPage) addShortcuts(v *visit, text string) error {
	named := func(filter string) string { return cmp.Or(p.Filters.Get(filter), text) }
	var keyID receipt.KeyID
	if keyID.UnmarshalText([]byte(named("key_id"))) == nil && v.keyLink(keyID) != "" {
		p.Shortcuts = append(p.Shortcuts, shortcut{"key", keyID.String(), v.keyLink(keyID)})
	}
	if name := named("deployer"); v.MayReadRegistry() && v.admitted.Snapshot.HasDeployer(name) {
		p.Shortcuts = append(p.Shortcuts, shortcut{"deployer", name, deployerLink(name)})
	}
	var id receipt.Hash
	if id.UnmarshalText([]byte(named("receipt_id"))) == nil {
		if _, err := v.api.Investigator.Receipt(v.r.Context(), v.Caller, id); err == nil {
			p.Shortcuts = append(p.Shortcuts, shortcut{"receipt", short(id), receiptLink(id)})
		} else if !hasStatus(err, http.StatusNotFound) {
			return err
		}
	}
	return nil
}

// export downloads every verdict that matches the query's filters.
func export(v *visit) error {
	query := maps.Clone(v.Query)
	query.Del("format")
	return v.api.SendExport(v.w, v.r, v.Caller, query, api.Format(v.Query.Get("format")))
}
