package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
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
// the RFC 8785 form. [AcceptFrom] gives it the verdict.
//
// If the leaf signs a [receipt.HTTPRequest], the method and the target must be the signed
// ones, and the handler gets the signed content type. Otherwise the method and the URL are
// not verified. The other headers never are.
//
// The sender gets 400 or 413 for a bad body, 403 for a request other than the signed one,
// 422 for a rejection, and 429 for a rejection past the consumer's budget. If there is no
// verdict for another reason, the sender gets 503 and the cause is logged to the default
// [slog.Logger].
func (c *Client) Require(policy Policy) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			message, problem := readMessage(w, r, policy.maxBytes())
			if problem == nil {
				r, problem = c.Admit(r, policy, message)
			}
			if problem != nil {
				Refuse(w, problem)
				return
			}
			next.ServeHTTP(w, r)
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
	return message, nil
}

// Admit does the work of [Client.Require] for a server that has read the message from r
// itself. It returns either the request to act on, or the problem to give to [Refuse].
func (c *Client) Admit(r *http.Request, policy Policy, message *Message) (*http.Request, *api.Problem) {
	// A handler would mistake a segment for the whole output, so a segment is refused
	// even if the policy expects its binding scope.
	if message.Bundle.Chain.Leaf().IsPiece() {
		return nil, api.Problemf(http.StatusBadRequest, "this is one segment of a stream, and a whole output is needed")
	}
	// This comes before the verdict, so that a misdirected message is not spent.
	signed, body, problem := matchRequest(r, message)
	if problem != nil {
		return nil, problem
	}
	accept, err := c.Verify(r.Context(), policy.Request(message))
	if err != nil {
		return nil, problemForSender(r.Context(), err)
	}
	return verifiedRequest(r, accept, signed, body), nil
}

// matchRequest returns the request that the message signs, which is empty if it signs none,
// and that request's body. It refuses a message that signs another request than r.
func matchRequest(r *http.Request, message *Message) (signed *receipt.HTTPRequest, body []byte, problem *api.Problem) {
	signed, err := message.Bundle.Chain.Leaf().HTTPRequest()
	if err != nil {
		return nil, nil, api.Problemf(http.StatusBadRequest, "%v", err)
	}
	if signed == nil {
		return new(receipt.HTTPRequest), message.Output, nil
	}
	// RequestURI is what the sender wrote, even after a router has stripped a prefix.
	target := r.RequestURI
	if !strings.HasPrefix(target, "/") {
		target = r.URL.RequestURI()
	}
	body, ok := signed.Match(r.Method, target, message.Output)
	if !ok {
		return nil, nil, api.Problemf(http.StatusForbidden, "the message signs another method, path or query than this request's, and they must match byte for byte")
	}
	return signed, body, nil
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

// Refuse answers a request with a problem, as [Client.Require] does.
func Refuse(w http.ResponseWriter, problem *api.Problem) {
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
func verifiedRequest(r *http.Request, accept *Accept, signed *receipt.HTTPRequest, output []byte) *http.Request {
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
	r.Header.Set("Content-Type", cmp.Or(signed.ContentType, "application/octet-stream"))
	r.Header.Set("Content-Length", strconv.Itoa(len(output)))
	r.Header.Set("Idempotency-Key", idempotencyKey(accept, signed))
	return r
}

// idempotencyKey returns the key under which the handler should act. A key that the producer
// signed is hashed with its deployer's name, so that no deployer can choose another's key.
func idempotencyKey(accept *Accept, signed *receipt.HTTPRequest) string {
	if signed.IdempotencyKey == "" {
		return accept.ID.String()
	}
	deployer := accept.Chain[len(accept.Chain)-1].Deployer
	return receipt.Sum([]byte(deployer + "\n" + signed.IdempotencyKey)).String()
}
