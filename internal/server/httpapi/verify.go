package httpapi

import (
	"errors"
	"iter"
	"mime"
	"net/http"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/service"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/verify"
)

const idempotencyHeader = "Idempotency-Key"

func (a *API) verifyRoutes() []route {
	return []route{
		{method: "POST", path: "/verify", roles: consumers, handle: a.submit(verify.Act, http.StatusOK), commits: true},
		{method: "POST", path: "/receipts", roles: consumers, handle: a.submit(verify.Deposit, http.StatusCreated), commits: true},
		{method: "POST", path: "/inspect", roles: anyRole, handle: a.inspect, commits: true},
		{method: "POST", path: "/verify/batch", roles: consumers, handle: a.verifyBatch, commits: true},
		{method: "POST", path: "/inspect/batch", roles: anyRole, handle: a.inspectBatch, commits: true},
	}
}

func (a *API) submit(purpose verify.Purpose, success int) func(*call) error {
	return func(c *call) error {
		sub, err := a.submission(c, purpose)
		if err != nil {
			return err
		}
		answer, err := a.Service.Submit(c.Context(), c.caller, sub)
		if err != nil {
			return err
		}
		status := http.StatusUnprocessableEntity
		if answer.Accepted {
			status = success
		}
		if answer.Replayed {
			c.w.Header().Set("Idempotent-Replayed", "true")
		}
		send(c.w, status, "application/json", answer.JSON)
		return nil
	}
}

func (a *API) inspect(c *call) error {
	sub, err := a.submission(c, verify.Inspect)
	if err != nil {
		return err
	}
	// Only now, since a revocation may have returned while the body was on its way.
	if err := a.confirmToJudge(c); err != nil {
		return err
	}
	var report api.Report
	a.Service.Compute(c.Context(), c.caller, "judge", func() { report = a.Service.Inspect(c.snapshot, sub) })
	return c.reply(http.StatusOK, report, nil)
}

func (a *API) submission(c *call, purpose verify.Purpose) (sub *submission.Submission, err error) {
	if contentType := c.Header.Get("Content-Type"); isMultipart(contentType) {
		var form *submission.Form
		if form, err = c.readForm(contentType); err == nil {
			a.Service.Compute(c.Context(), c.caller, "parse", func() { sub, err = form.Parse(purpose) })
		}
	} else {
		err = c.withBody("a request", api.MaxBodyBytes, func(body []byte) (err error) {
			a.Service.Compute(c.Context(), c.caller, "parse", func() { sub, err = submission.Parse(body, purpose) })
			return err
		})
	}
	for _, key := range c.Header[idempotencyHeader] {
		if err == nil {
			err = sub.SetIdempotencyKey("the Idempotency-Key header", key)
		}
	}
	return sub, err
}

func isMultipart(contentType string) bool {
	return strings.HasPrefix(strings.ToLower(contentType), "multipart/")
}

func (c *call) readForm(contentType string) (*submission.Form, error) {
	_, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || parameters["boundary"] == "" {
		return nil, badRequest("a multipart Content-Type needs a boundary")
	}
	if c.ContentLength > submission.MaxMultipartBytes {
		return nil, submission.TooLarge("an output", api.MaxOutputBytes)
	}
	most, held := int64(submission.MaxFormBytes), int64(0)
	if c.ContentLength >= 0 {
		most = min(most, c.ContentLength)
	}
	form, err := submission.ReadForm(c.pacedBody(submission.MaxMultipartBytes), parameters["boundary"], func(size int64) error {
		if size < held { // the output has grown too large to be kept
			c.ticket.TrimBody(size)
		}
		held = size
		return c.ticket.HoldBody(size, most)
	})
	if err != nil {
		return nil, bodyProblem("a multipart request", err)
	}
	c.ticket.TrimBody(held)
	return form, c.ticket.HoldWork(form.Cost())
}

func (a *API) verifyBatch(c *call) error {
	if c.Header[idempotencyHeader] != nil {
		return badRequest("a batch takes no Idempotency-Key header: give each line its own idempotency_key")
	}
	return a.batch(c, func(lines [][]byte) iter.Seq[[]service.LineResult] {
		return a.Service.VerifyBatch(c.Context(), c.caller, lines)
	})
}

func (a *API) inspectBatch(c *call) error {
	return a.batch(c, func(lines [][]byte) iter.Seq[[]service.LineResult] {
		return a.Service.InspectBatch(c.Context(), c.caller, c.snapshot, lines)
	})
}

// batch reads the whole body first, so that one over a limit decides nothing.
func (a *API) batch(c *call, decide func(lines [][]byte) iter.Seq[[]service.LineResult]) error {
	return c.withRawBody("a batch", api.MaxBatchBytes, func(body []byte) error {
		lines, err := submission.Lines(body)
		if err == nil {
			err = c.ticket.HoldWork(service.BatchCost(lines))
		}
		if err == nil {
			err = a.confirmToJudge(c)
		}
		if err != nil {
			return err
		}
		setContentType(c.w, "application/x-ndjson")
		var (
			out         []byte
			lastErr     error
			lastProblem []byte
		)
		for results := range decide(lines) {
			out = out[:0]
			for _, result := range results {
				if result.Err != nil {
					if !errors.Is(result.Err, lastErr) { // a failed commit is logged once, not for each line
						lastErr, lastProblem = result.Err, encodeProblem(a.problemFor(c.Request, result.Err))
					}
					result.JSON = lastProblem
				}
				out = append(append(out, result.JSON...), '\n')
			}
			if _, err := c.w.Write(out); err != nil || http.NewResponseController(c.w).Flush() != nil {
				break
			}
		}
		return nil
	})
}
