package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
)

type acceptKey struct{}

// AcceptFrom returns the verdict under which [Client.Require] let a request in, or nil if it did not.
func AcceptFrom(ctx context.Context) *Accept {
	accept, _ := ctx.Value(acceptKey{}).(*Accept)
	return accept
}

// Require returns middleware that takes a body as [ParseMessage] reads it, and
// runs the handler only if that is accepted, so at most once for each output.
// The handler's body is then exactly the verified bytes, and [AcceptFrom] gives
// the verdict. The URL and the other headers are still the sender's word alone.
//
// The sender gets 400 or 413 for a bad body, 422 for a rejection, and 503 if
// there is no verdict, the cause of which goes to the default [slog.Logger].
func (c *Client) Require(policy Policy) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			message, problem := readMessage(w, r, policy.maxBytes())
			if problem != nil {
				refuse(w, problem)
				return
			}
			accept, err := c.Verify(r.Context(), policy.Request(message))
			if err != nil {
				refuse(w, problemForSender(r.Context(), err))
				return
			}
			next.ServeHTTP(w, verifiedRequest(r, accept, message.Output))
		})
	}
}

func readMessage(w http.ResponseWriter, r *http.Request, limit int) (*Message, *api.Problem) {
	var body []byte
	var err error = &http.MaxBytesError{}
	if r.ContentLength <= int64(limit) {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, int64(limit)))
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, api.Problemf(http.StatusRequestEntityTooLarge, "the body may be at most %d bytes", limit)
	} else if err != nil {
		return nil, api.Problemf(http.StatusBadRequest, "the body was cut short")
	}
	message, err := ParseMessage(body)
	if err != nil {
		return nil, api.Problemf(http.StatusBadRequest, "%v", err)
	}
	// A handler would take a piece for the whole, so it is refused even if the policy expects per_n_tokens.
	if message.Bundle.Chain.Leaf().IsPiece() {
		return nil, api.Problemf(http.StatusBadRequest, "this is one segment of a stream, and a whole output is needed")
	}
	return message, nil
}

// problemForSender keeps details from the sender: they tell of the consumer's expectations and set-up.
func problemForSender(ctx context.Context, err error) *api.Problem {
	if rejection, ok := errors.AsType[*Rejection](err); ok {
		return api.Problemf(http.StatusUnprocessableEntity, "rejected: %s (verdict %s)", rejection.Reason, rejection.Verdict.ID)
	}
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusRequestEntityTooLarge {
		return api.Problemf(problem.Status, "the message is too large to verify")
	}
	slog.ErrorContext(ctx, "no verdict from verifierd", "error", err)
	return api.Problemf(http.StatusServiceUnavailable, "the output could not be verified, and was not acted on")
}

func refuse(w http.ResponseWriter, problem *api.Problem) {
	if problem.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(problem.Status)
	_ = json.MarshalWrite(w, problem, jsontext.AllowInvalidUTF8(true)) // fails only if the sender has gone
}

// verifiedRequest also drops what described the old body, or could make the new one read as something else.
func verifiedRequest(r *http.Request, accept *Accept, output []byte) *http.Request {
	r = r.Clone(context.WithValue(r.Context(), acceptKey{}, accept))
	r.Body, r.GetBody, r.ContentLength = io.NopCloser(bytes.NewReader(output)), nil, int64(len(output))
	r.TransferEncoding, r.Trailer, r.Form, r.PostForm, r.MultipartForm = nil, nil, nil, nil, nil
	r.Header.Del("Content-Encoding")
	r.Header.Set("Content-Type", "application/octet-stream")
	r.Header.Set("Content-Length", strconv.Itoa(len(output)))
	r.Header.Set("Idempotency-Key", accept.ID.String())
	return r
}
