package httpapi

import (
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/receipt"
)

// An export is aborted if its client takes longer than exportTimeout to read exportChunk
// bytes.
const (
	exportChunk   = 64 << 10
	exportTimeout = time.Minute
)

var exportTypes = map[api.Format]string{api.FormatCSV: "text/csv; charset=utf-8", api.FormatNDJSON: "application/x-ndjson"}

func (a *API) searchRoutes() []route {
	return []route{
		{method: "GET", path: "/verdicts", operation: access.ReadEvidence, handle: a.searchVerdicts, query: slices.Concat(filters.Names(filters.Verdicts), pagingParameters, []string{"format", "count"})},
		{method: "GET", path: "/verdicts/breakdown", operation: access.ReadEvidence, handle: a.breakDownVerdicts, query: filters.Names(filters.Verdicts)},
		{method: "GET", path: "/search", operation: access.ReadEvidence, handle: a.searchEverything, query: []string{filters.Text}},
		{method: "GET", path: "/deposits", operation: access.ReadEvidence, handle: a.searchDeposits, query: slices.Concat(filters.Names(filters.Deposits), pagingParameters, []string{"count"})},
		{method: "GET", path: "/keys/{key_id}/impact", operation: access.Investigate, handle: a.keyImpact, query: filters.Names(filters.Times)},
	}
}

// searchFilters returns the query without its paging, format and count parameters.
func (c *call) searchFilters() url.Values {
	query := maps.Clone(c.query)
	maps.DeleteFunc(query, func(name string, _ []string) bool {
		return name == "format" || name == "count" || slices.Contains(pagingParameters, name)
	})
	return query
}

func (a *API) searchVerdicts(c *call) error {
	if format := c.query.Get("format"); format != "" && format != "json" {
		return a.exportVerdicts(c, api.Format(format))
	}
	paging, err := c.paging()
	if err != nil {
		return err
	}
	page, err := a.Investigator.Verdicts(c.Context(), c.Caller, c.searchFilters(), paging)
	if err != nil {
		return err
	}
	page.Total, err = c.total(a.Investigator.CountVerdicts)
	return c.reply(http.StatusOK, page, err)
}

func (a *API) searchDeposits(c *call) error {
	paging, err := c.paging()
	if err != nil {
		return err
	}
	page, err := a.Investigator.Deposits(c.Context(), c.Caller, c.searchFilters(), paging)
	if err != nil {
		return err
	}
	page.Total, err = c.total(a.Investigator.CountDeposits)
	return c.reply(http.StatusOK, page, err)
}

// total counts a search's matches, if the query asks for that.
func (c *call) total(count func(context.Context, *auth.Principal, url.Values) (*int64, error)) (*int64, error) {
	switch c.query.Get("count") {
	case "true":
		return count(c.Context(), c.Caller, c.searchFilters())
	case "false", "":
		return nil, nil
	}
	return nil, badRequest("count must be true or false")
}

func (a *API) breakDownVerdicts(c *call) error {
	breakdown, err := a.Investigator.Breakdown(c.Context(), c.Caller, c.searchFilters(), math.MaxInt64)
	return c.reply(http.StatusOK, breakdown, err)
}

func (a *API) searchEverything(c *call) error {
	matches, err := a.Investigator.Matches(c.Context(), c.Caller, c.Snapshot, c.query.Get(filters.Text))
	return c.reply(http.StatusOK, matches, err)
}

func (a *API) keyImpact(c *call) error {
	var id receipt.KeyID
	if err := c.pathID("key_id", &id); err != nil {
		return err
	}
	impact, err := a.Investigator.Impact(c.Context(), c.Caller, id, c.searchFilters())
	return c.reply(http.StatusOK, impact, err)
}

func (a *API) exportVerdicts(c *call, format api.Format) error {
	if c.query.Has("limit") || c.query.Has("cursor") || c.query.Has("count") {
		return badRequest("with a format other than json every match is sent, so leave out limit and cursor, and count")
	}
	return a.SendExport(c.w, c.Request.Request, c.Caller, c.searchFilters(), format)
}

// SendExport streams the verdicts that match the filters as a download. It returns an
// error only if it has sent nothing. On a later failure it aborts the connection, so that
// a partial file does not look complete.
func (a *API) SendExport(w http.ResponseWriter, r *http.Request, caller *auth.Principal, query url.Values, format api.Format) error {
	out := &exportWriter{w: w, format: format, headersOnly: r.Method == http.MethodHead}
	err := a.Investigator.Export(r.Context(), caller, query, format, out)
	if errors.Is(err, errHeadersSent) {
		return nil
	}
	if err == nil || !out.started {
		return err
	}
	if r.Context().Err() == nil {
		a.Log.Warn("an export was interrupted", "caller", caller.Name, "error", err)
	}
	panic(http.ErrAbortHandler)
}

// An exportWriter sets the download's headers at its first write, so that an earlier error
// can still be answered with a problem.
type exportWriter struct {
	w       http.ResponseWriter
	format  api.Format
	started bool
	// headersOnly ends the export at its first write, with errHeadersSent.
	headersOnly bool
}

var errHeadersSent = errors.New("a HEAD request needs no more of the export")

func (e *exportWriter) Write(data []byte) (written int, err error) {
	if !e.started {
		e.started = true
		setContentType(e.w, exportTypes[e.format])
		e.w.Header().Set("Content-Disposition", "attachment; filename=verdicts."+string(e.format))
	}
	if e.headersOnly {
		return 0, errHeadersSent
	}
	controller := http.NewResponseController(e.w)
	for chunk := range slices.Chunk(data, exportChunk) {
		if err := controller.SetWriteDeadline(time.Now().Add(exportTimeout)); err != nil {
			return written, err
		}
		n, err := e.w.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, controller.Flush()
}
