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
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/server/problem"
	"github.com/verifierd/verifierd/receipt"
)

const depositsShown = 5

// commonFilters have controls of their own, and are never what the one box means.
var commonFilters = []string{"accepted", "since", "until"}

type searchPage struct {
	// Filters are those in force, the one box's included.
	Filters url.Values
	// Readings are the filters under which the text in the box finds something. The first is shown.
	Readings []string
	// Shortcuts are the things that the filters name.
	Shortcuts []shortcut
	Verdicts  api.Page[api.Verdict]
	Deposits  api.Page[api.Deposit]

	Reasons []api.Reason
	Others  []string
}

type shortcut struct{ Kind, Name, Href string }

// With is the address of this search with some filters changed.
func (p *searchPage) With(pairs ...string) string { return linkWith("/search", p.Filters, pairs...) }

// Export is the address of every match in one file.
func (p *searchPage) Export(format string) string {
	return linkWith("/export", p.Filters, "format", format)
}

func search(v *visit) error {
	// A form sends its empty fields too. Dropping them makes an address worth sharing.
	for name := range v.Query {
		if v.Query.Get(name) == "" {
			return v.redirect(v.Here())
		}
	}
	// Addresses get shared, so a salt does not stay in one. The search below reports a bad one.
	if applied, err := investigate.ApplySalt(v.Query); err == nil && v.Query.Has("output_salt") {
		return v.redirect(linkWith("/search", applied))
	}
	text := strings.TrimSpace(v.Query.Get("q"))
	if id, err := uuid.Parse(text); err == nil {
		if _, err := ledger.Get(v.r.Context(), v.api.Reads, v.api.Registry, v.Caller, id); err == nil {
			return v.redirect(link("/verdicts/" + id.String()))
		} else if !hasStatus(err, http.StatusNotFound) {
			return err
		}
	}
	page := &searchPage{Filters: maps.Clone(v.Query), Reasons: api.Reasons()}
	page.Others = slices.DeleteFunc(slices.Clone(investigate.VerdictFilters), func(name string) bool {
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
	ctx, investigator := v.r.Context(), v.api.Investigator
	if text != "" {
		if err := p.read(v, text); err != nil {
			return err
		}
	}
	if err := p.addShortcuts(v, text); err != nil || text != "" && p.Readings == nil {
		return err
	}
	if p.Verdicts, err = investigator.Verdicts(ctx, v.Caller, p.Filters, v.paging()); err != nil || v.Query.Has("cursor") {
		return err
	}
	// Deposits have no outcome and no consumer, so those filters rule them out.
	if p.Deposits, err = investigator.Deposits(ctx, v.Caller, p.Filters, registry.Paging{Limit: depositsShown}); hasStatus(err, http.StatusBadRequest) {
		return nil
	}
	return err
}

// read tries the text as each filter that is not set. The filters' own parser refuses those that it cannot be.
func (p *searchPage) read(v *visit, text string) error {
	one := registry.Paging{Limit: 1}
	if len(p.Filters) > 0 { // a fault in these must not pass for no match
		if _, err := v.api.Investigator.Verdicts(v.r.Context(), v.Caller, p.Filters, one); err != nil {
			return err
		}
	}
	for _, name := range investigate.VerdictFilters {
		if slices.Contains(commonFilters, name) || name == "output_salt" || p.Filters.Has(name) && p.Filters.Get(name) != text {
			continue
		}
		filters := maps.Clone(p.Filters)
		filters.Set(name, text)
		found, err := v.api.Investigator.Verdicts(v.r.Context(), v.Caller, filters, one)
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
	filters := maps.Clone(v.Query)
	filters.Del("format")
	return v.api.SendExport(v.w, v.r, v.Caller, filters, api.Format(v.Query.Get("format")))
}
