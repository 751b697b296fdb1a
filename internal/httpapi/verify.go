package httpapi

import (
	"errors"
	"iter"
	"mime"
	"net/http"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/service"
	"github.com/verifierd/verifierd/internal/submission"
	"github.com/verifierd/verifierd/internal/verify"
)

const idempotencyHeader = "Idempotency-Key"

func (a *API) verifyRoutes() []route {
	return []route{
		{method: "POST", path: "/verify", roles: consumers, handle: a.submit(verify.Act, http.StatusOK), commits: true},
		{method: "POST", path: "/receipts", roles: consumers, handle: a.submit(verify.Deposit, http.StatusCreated), commits: true},
		{method: "POST", path: "/inspect", roles: anyRole, handle: a.inspect},
		{method: "POST", path: "/verify/batch", roles: consumers, handle: a.verifyBatch},
		{method: "POST", path: "/inspect/batch", roles: anyRole, handle: a.inspectBatch},
	}
}

func (a *API) submit(purpose verify.Purpose, success int) func(*call) error {
	return func(c *call) error {
		sub, err := c.submission(purpose)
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
	sub, err := c.submission(verify.Inspect)
	if err != nil {
		return err
	}
	if c.isSlowToArrive() {
		if err := a.refresh(c); err != nil {
			return err
		}
	}
	return c.reply(http.StatusOK, a.Service.Inspect(c.snapshot, sub), nil)
}

// isSlowToArrive reports whether a revocation could well have returned while the body was being read.
func (c *call) isSlowToArrive() bool { return c.ContentLength < 0 || c.ContentLength > 1<<20 }

func (c *call) submission(purpose verify.Purpose) (sub *submission.Submission, err error) {
	if contentType := c.Header.Get("Content-Type"); isMultipart(contentType) {
		sub, err = c.multipartSubmission(contentType, purpose)
	} else {
		err = c.withBody("a request", api.MaxBodyBytes, func(body []byte) (err error) {
			sub, err = submission.Parse(body, purpose)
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

func (c *call) multipartSubmission(contentType string, purpose verify.Purpose) (*submission.Submission, error) {
	_, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || parameters["boundary"] == "" {
		return nil, badRequest("a multipart Content-Type needs a boundary")
	}
	if c.ContentLength > submission.MaxMultipartBytes {
		return nil, submission.TooLarge("an output", api.MaxOutputBytes)
	}
	sub, err := submission.ParseMultipart(http.MaxBytesReader(c.w, c.Body, submission.MaxMultipartBytes), parameters["boundary"], purpose)
	if err != nil {
		return nil, bodyProblem("a multipart request", err)
	}
	return sub, nil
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
	return a.batch(c, func(lines [][]byte) iter.Seq[[]service.LineResult] { return a.Service.InspectBatch(c.snapshot, lines) })
}

// batch reads the whole body first, so that one over a limit decides nothing.
func (a *API) batch(c *call, decide func(lines [][]byte) iter.Seq[[]service.LineResult]) error {
	return c.withBody("a batch", api.MaxBatchBytes, func(body []byte) error {
		lines, err := submission.Lines(body)
		if err == nil && c.isSlowToArrive() {
			err = a.refresh(c)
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
