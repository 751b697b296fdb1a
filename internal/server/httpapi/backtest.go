package httpapi

import (
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/problem"
)

func (a *API) backtest(c *call, body *api.BacktestRequest) error {
	switch api.Format(c.query.Get("format")) {
	case "", "json":
		report, err := a.Investigator.Backtest(c.Context(), c.Caller, body, func(api.Backtest) error { return nil })
		return c.reply(http.StatusOK, report, err)
	case api.FormatNDJSON:
		return a.streamBacktest(c, body)
	default:
		return badRequest("format must be json or ndjson")
	}
}

// streamBacktest sends a line for each report of progress, and then one for the result. If the
// run fails after the first line, the last line is a problem.
func (a *API) streamBacktest(c *call, body *api.BacktestRequest) error {
	started := false
	sendLine := func(value any) error {
		line, err := json.Marshal(value)
		if err != nil {
			return fmt.Errorf("encoding the response: %w", err)
		}
		started = true
		setContentType(c.w, exportTypes[api.FormatNDJSON])
		if _, err := c.w.Write(append(line, '\n')); err != nil {
			return err
		}
		return http.NewResponseController(c.w).Flush()
	}
	report, err := a.Investigator.Backtest(c.Context(), c.Caller, body, func(progress api.Backtest) error { return sendLine(progress) })
	// A failed write below means that the caller has gone, and there is nobody to tell.
	switch {
	case err == nil:
		_ = sendLine(report)
	case !started:
		return err
	case c.Context().Err() == nil:
		_ = sendLine(problem.Report(a.Log, c.Request.Request, err))
	}
	return nil
}
