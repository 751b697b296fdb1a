package httpapi

import (
	"errors"
	"io"
	"iter"
	"mime"
	"net/http"
	"regexp"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/access"
	"github.com/verifierd/verifierd/internal/server/problem"
	"github.com/verifierd/verifierd/internal/service"
	"github.com/verifierd/verifierd/internal/service/submission"
	"github.com/verifierd/verifierd/internal/verify"
)

const idempotencyHeader = "Idempotency-Key"

func (a *API) verifyRoutes() []route {
	return []route{
		{method: "POST", path: "/verify", operation: access.Submit, handle: a.submit(verify.Act, http.StatusOK)},
		{method: "POST", path: "/receipts", operation: access.Submit, handle: a.submit(verify.Deposit, http.StatusCreated)},
		{method: "POST", path: "/inspect", operation: access.Inspect, handle: a.inspect},
		{method: "POST", path: "/verify/batch", operation: access.Submit, handle: a.verifyBatch},
		{method: "POST", path: "/inspect/batch", operation: access.Inspect, handle: a.inspectBatch},
	}
}

// submit returns the handler that verifies or deposits a bundle. It answers with the
// success status, or with 422 for a rejection.
func (a *API) submit(purpose verify.Purpose, success int) func(*call) error {
	return func(c *call) error {
		sub, err := a.submission(c, purpose)
		if err != nil {
			return err
		}
		answer, err := a.Service.Submit(c.Context(), c.Caller, sub, c.Ticket.WorkBeyond(c.Ticket.Work()))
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
	// The registry is read only now, because a revocation may have committed while the body was arriving.
	if err := c.Confirm(); err != nil {
		return err
	}
	var report api.Report
	a.Service.Compute(c.Context(), c.Caller, "judge", func() { report, err = a.Service.InspectOne(c.Caller, c.Snapshot, sub) })
	return c.reply(http.StatusOK, report, err)
}

// submission reads and parses a request, and applies its Idempotency-Key header.
func (a *API) submission(c *call, purpose verify.Purpose) (*submission.Submission, error) {
	sub, err := a.parseBody(c, purpose)
	if err != nil {
		return nil, err
	}
	for _, key := range c.Header[idempotencyHeader] {
		if err := sub.SetIdempotencyKey("the Idempotency-Key header", unquoteKey(key)); err != nil {
			return nil, err
		}
	}
	return sub, nil
}

// structuredString matches a string of RFC 8941, which is printable ASCII in quotes, with
// a backslash before each quote or backslash.
var structuredString = regexp.MustCompile(`^"([ !#-\[\]-~]|\\["\\])*"$`)

var unescaper = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

// unquoteKey returns the key that an Idempotency-Key header holds. The IETF's draft makes
// it a structured string, and most clients send it bare.
func unquoteKey(header string) string {
	if !structuredString.MatchString(header) {
		return header
	}
	return unescaper.Replace(header[1 : len(header)-1])
}

// parseBody reads the body as JSON, unless its Content-Type says that it is multipart.
func (a *API) parseBody(c *call, purpose verify.Purpose) (sub *submission.Submission, err error) {
	if contentType := c.Header.Get("Content-Type"); isMultipart(contentType) {
		form, err := c.readForm(contentType)
		if err != nil {
			return nil, err
		}
		a.Service.Compute(c.Context(), c.Caller, "parse", func() { sub, err = form.Parse(purpose) })
		return sub, err
	}
	err = c.WithJSONBody("a request", api.MaxBodyBytes, func(body []byte) (err error) {
		a.Service.Compute(c.Context(), c.Caller, "parse", func() { sub, err = submission.Parse(body, purpose) })
		return err
	})
	return sub, err
}

func isMultipart(contentType string) bool {
	return strings.HasPrefix(strings.ToLower(contentType), "multipart/")
}

// readForm streams a multipart body, reserving memory for the parts that it keeps.
func (c *call) readForm(contentType string) (*submission.Form, error) {
	_, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || parameters["boundary"] == "" {
		return nil, badRequest("a multipart Content-Type needs a boundary")
	}
	if c.ContentLength > submission.MaxMultipartBytes {
		return nil, submission.TooLarge("an output", api.MaxOutputBytes)
	}
	body, err := c.OpenBody("a multipart request", submission.MaxMultipartBytes)
	if err != nil {
		return nil, err
	}
	most := min(submission.MaxFormBytes, body.MaxSize)
	form, err := submission.ReadForm(body, parameters["boundary"], func(size int64) error {
		// The size falls when an output grows too large to retain, and is discarded. A
		// compressed one keeps its reservation, which limits how many outputs one caller
		// can have the server decompress at once.
		if !body.Compressed {
			c.Ticket.TrimBody(size)
		}
		return c.Ticket.HoldBody(size, most)
	})
	if err == nil && body.Compressed {
		_, err = io.Copy(io.Discard, body) // gzip's checksum comes after the closing boundary.
	}
	if err != nil {
		return nil, body.Explain(err)
	}
	return form, c.Ticket.HoldWork(form.Cost())
}

func (a *API) verifyBatch(c *call) error {
	if c.Header[idempotencyHeader] != nil {
		return badRequest("a batch takes no Idempotency-Key header: give each line its own idempotency_key")
	}
	return a.batch(c, func(lines [][]byte, reserve service.Reserver) iter.Seq[[]service.LineResult] {
		return a.Service.VerifyBatch(c.Context(), c.Caller, lines, reserve)
	})
}

func (a *API) inspectBatch(c *call) error {
	return a.batch(c, func(lines [][]byte, _ service.Reserver) iter.Seq[[]service.LineResult] {
		return a.Service.InspectBatch(c.Context(), c.Caller, c.Snapshot, lines)
	})
}

// batch answers each line of an NDJSON body. It reads the whole body first, so that
// nothing is decided for a batch that turns out to be over a limit.
func (a *API) batch(c *call, decide func(lines [][]byte, reserve service.Reserver) iter.Seq[[]service.LineResult]) error {
	return c.WithBody("a batch", api.MaxBatchBytes, func(body []byte) error {
		lines, err := submission.Lines(body)
		if err != nil {
			return err
		}
		cost := service.BatchCost(lines)
		if err := c.Ticket.HoldWork(cost + service.AncestorsCost(body)); err != nil {
			return err
		}
		if err := c.Confirm(); err != nil {
			return err
		}
		a.sendLines(c, decide(lines, c.Ticket.WorkBeyond(cost)))
		return nil
	})
}

// sendLines streams each group of results as soon as it is decided. It stops if the
// caller disconnects.
func (a *API) sendLines(c *call, groups iter.Seq[[]service.LineResult]) {
	setContentType(c.w, "application/x-ndjson")
	var (
		out         []byte
		lastErr     error
		lastProblem []byte
	)
	for results := range groups {
		out = out[:0]
		for _, result := range results {
			if result.Err != nil {
				// The lines of a failed commit share one error, which is logged only once.
				if !errors.Is(result.Err, lastErr) {
					lastErr = result.Err
					lastProblem = encodeProblem(problem.Report(a.Log, c.Request.Request, result.Err))
				}
				result.JSON = lastProblem
			}
			out = append(append(out, result.JSON...), '\n')
		}
		if _, err := c.w.Write(out); err != nil || http.NewResponseController(c.w).Flush() != nil {
			return
		}
	}
}
