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

// AcceptFrom returns the verdict under which [Client.Require] admitted a request. It
// returns nil if the request did not pass through that middleware.
func AcceptFrom(ctx context.Context) *Accept {
	accept, _ := ctx.Value(acceptKey{}).(*Accept)
	return accept
}

// Require returns middleware that verifies each request's body, which must be in the
// format of [ParseMessage]. The handler runs only for an accept, and therefore at most
// once for each output. Its body is exactly the signed bytes, which for output_json are
// the RFC 8785 form. [AcceptFrom] gives it the verdict. The URL and the other headers are
// not verified.
//
// The sender gets 400 or 413 for a bad body, 422 for a rejection, and 429 for a rejection
// past the consumer's budget. If there is no verdict for another reason, the sender gets
// 503 and the cause is logged to the default [slog.Logger].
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
	}
	if err != nil {
		return nil, api.Problemf(http.StatusBadRequest, "the body was cut short")
	}
	message, err := ParseMessage(body)
	if err != nil {
		return nil, api.Problemf(http.StatusBadRequest, "%v", err)
	}
	// A handler would mistake a segment for the whole output, so a segment is refused
	// even if the policy expects its binding scope.
	if message.Bundle.Chain.Leaf().IsPiece() {
		return nil, api.Problemf(http.StatusBadRequest, "this is one segment of a stream, and a whole output is needed")
	}
	return message, nil
}

// problemForSender converts an error from Verify into a response. It leaves out the
// details, which would reveal the consumer's expectations and configuration.
func problemForSender(ctx context.Context, err error) *api.Problem {
	if rejection, ok := errors.AsType[*Rejection](err); ok {
		return api.Problemf(http.StatusUnprocessableEntity, "rejected: %s (verdict %s)", rejection.Reason, rejection.Verdict.ID)
	}
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status == http.StatusTooManyRequests {
		// This is not logged, since a sender of forgeries could then fill the log.
		return api.Problemf(problem.Status, "the output was not accepted, and no verdict was recorded")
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

// verifiedRequest returns a copy of r whose body is the verified output. It removes
// everything that described the original body, or could change how the new one is read.
func verifiedRequest(r *http.Request, accept *Accept, output []byte) *http.Request {
	r = r.Clone(context.WithValue(r.Context(), acceptKey{}, accept))
	r.Body = io.NopCloser(bytes.NewReader(output))
	r.ContentLength = int64(len(output))
	r.GetBody = nil
	r.TransferEncoding = nil
	r.Trailer = nil
	r.Form = nil
	r.PostForm = nil
	r.MultipartForm = nil
	r.Header.Del("Content-Encoding")
	r.Header.Set("Content-Type", "application/octet-stream")
	r.Header.Set("Content-Length", strconv.Itoa(len(output)))
	r.Header.Set("Idempotency-Key", accept.ID.String())
	return r
}
