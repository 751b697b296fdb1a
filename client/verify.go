package client

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Rejection is the error for a chain that failed one of the service's checks. Any other
// error means that the caller has learned nothing about the chain.
type Rejection struct {
	api.Report
	// Verdict is the record of a verification. It is nil for an inspection or a deposit.
	Verdict *api.Verdict
}

func (r *Rejection) Error() string { return fmt.Sprintf("rejected: %s: %s", r.Reason, r.Detail) }

// Accept is a verdict that accepted an output.
type Accept struct {
	api.Verdict
	// Repeated means that the service had already given this verdict under the same
	// idempotency key, so it is not a second accept. That includes the client's own retry
	// after a lost response. It always equals Replayed, which is its name in JSON.
	Repeated bool `json:"-"`
}

// NewRequest returns a request that sends the exact bytes of an output. To keep them
// private, or if they are large, build an [api.Request] with OutputSHA256 instead. If the
// leaf is salted, as an input or a tool result is by default, also set OutputSalt.
func NewRequest(bundle *receipt.Bundle, output []byte) api.Request {
	return api.Request{Bundle: bundle, OutputBase64: new(base64.StdEncoding.EncodeToString(output))}
}

// Verify asks for a verdict on an output. It returns a nil error only for an accept, which
// spends the leaf: verifying it again is rejected as a replay. A rejection is a
// [*Rejection], or an [*api.Problem] with status 429 if this consumer has used up its budget
// for stored rejections. After any other error, the leaf may or may not have been spent.
//
// All attempts share the request's idempotency key, or a random one if it has none, so a
// lost response does not turn into a replay. Set your own key, such as a job's id, to get
// the same verdict after your process has restarted.
func (c *Client) Verify(ctx context.Context, request api.Request) (*Accept, error) {
	return c.verify(ctx, withIdempotencyKey(request), request.Bundle, nil)
}

// verify sends a request for a verdict on bundle. If the request was shortened, known is the chain
// that it names.
func (c *Client) verify(ctx context.Context, request api.Request, bundle *receipt.Bundle, known *knownChain) (*Accept, error) {
	answer, err := c.judge(ctx, "/verify", request)
	if err != nil {
		return nil, err
	}
	accept, err := readAccept(answer.body, bundle, known, answer.header.Get("Idempotent-Replayed") == "true")
	if err != nil {
		return nil, err
	}
	if answer.status != http.StatusOK {
		return nil, errStrayAnswer
	}
	return accept, nil
}

func withIdempotencyKey(request api.Request) api.Request {
	if request.IdempotencyKey == nil {
		request.IdempotencyKey = new(rand.Text())
	}
	return request
}

// Inspect checks a chain without recording or spending anything. It returns a [*Rejection]
// if the chain is invalid. A nil error is not permission to act, because the output may be
// a replay. A request with no output can also be valid, and the report's OutputChecked is
// then false.
func (c *Client) Inspect(ctx context.Context, request api.Request) (*api.Report, error) {
	answer, err := c.judge(ctx, "/inspect", request)
	if err != nil {
		return nil, err
	}
	return readReport(answer.body, request.Bundle)
}

// Deposit stores a chain as evidence without spending it, and returns the ids of its
// receipts. It returns a [*Rejection] if the chain is invalid. A retry may list the
// deposit twice, which has no other effect.
func (c *Client) Deposit(ctx context.Context, request api.Request) ([]receipt.Hash, error) {
	answer, err := c.judge(ctx, "/receipts", request)
	if err != nil {
		return nil, err
	}
	var result struct {
		api.Deposited
		api.Report
	}
	if err := decode(answer.body, &result); err != nil {
		return nil, err
	}
	switch ids := result.ReceiptIDs; {
	case result.Reason != "":
		return nil, &Rejection{Report: result.Report}
	case answer.status != http.StatusCreated || len(ids) == 0 || ids[len(ids)-1] != leafID(request.Bundle):
		return nil, errStrayAnswer
	}
	return result.ReceiptIDs, nil
}

// Verdict returns a recorded verdict. A recorded rejection is not an error, so the caller
// must check Accepted.
func (c *Client) Verdict(ctx context.Context, id uuid.UUID) (api.StoredVerdict, error) {
	return Get[api.StoredVerdict](ctx, c, "/verdicts/"+id.String(), nil)
}

// judge posts a request to a route that checks a chain. A rejection (422) is returned as
// an answer. A large output is sent as a multipart form.
func (c *Client) judge(ctx context.Context, path string, request api.Request) (*answer, error) {
	call := Call{Method: http.MethodPost, Path: path, Body: request, Repeatable: true}
	if output := takeLargeOutput(&request); output != nil {
		f, err := newForm(request, output)
		if err != nil {
			return nil, err
		}
		call.Body = f
		call.contentType = f.contentType
	}
	return c.exchange(ctx, call, http.StatusUnprocessableEntity)
}

// leafID returns the id of the bundle's leaf, or zero if the leaf is missing or malformed.
func leafID(bundle *receipt.Bundle) receipt.Hash {
	if bundle == nil || bundle.Chain.Leaf().Err() != nil {
		return receipt.Hash{}
	}
	return bundle.Chain.Leaf().ID
}

// readAccept decodes a verdict. replayed is set if a response header marked it as a repeat;
// a line of a batch says that itself. known is the chain that the request named, or nil.
func readAccept(answer []byte, bundle *receipt.Bundle, known *knownChain, replayed bool) (*Accept, error) {
	accept := new(Accept)
	if err := decode(answer, &accept.Verdict); err != nil {
		return nil, err
	}
	if accept.ID == uuid.Nil {
		return nil, errStrayAnswer
	}
	if err := known.restoreLinks(&accept.Verdict); err != nil {
		return nil, err
	}
	accept.Replayed = accept.Replayed || replayed
	accept.Repeated = accept.Replayed
	leaf := leafID(bundle)
	if accept.Replayed && endsInSameDraft(accept.Chain, bundle) {
		leaf = accept.Chain[len(accept.Chain)-1].ReceiptID
	}
	if err := checkReport(new(accept.Report()), &accept.Verdict, leaf); err != nil {
		return nil, err
	}
	return accept, nil
}

// endsInSameDraft reports whether links end in the bundle's co-signed leaf, perhaps sealed
// under another key of its deployer. That gives the leaf another id, but the service counts
// both as one receipt, so it answers a retry with the verdict on the first.
func endsInSameDraft(links []api.Link, bundle *receipt.Bundle) bool {
	if leafID(bundle) == (receipt.Hash{}) || len(links) < 2 || len(links) != len(bundle.Chain) {
		return false
	}
	last := len(links) - 1
	link, leaf := links[last], bundle.Chain[last]
	return len(leaf.ChainProof.CoSigners) > 0 && links[last-1].ReceiptID == bundle.Chain[last-1].ID &&
		link.Deployer == leaf.Deployer && link.SystemID == leaf.SystemID && link.InstanceID == leaf.InstanceID
}

func readReport(answer []byte, bundle *receipt.Bundle) (*api.Report, error) {
	report := new(api.Report)
	if err := decode(answer, report); err != nil {
		return nil, err
	}
	if err := checkReport(report, nil, leafID(bundle)); err != nil {
		return nil, err
	}
	return report, nil
}

// checkReport returns nil only if the report is valid and is about the given leaf.
func checkReport(report *api.Report, verdict *api.Verdict, leaf receipt.Hash) error {
	switch links := report.Chain; {
	case !report.Valid && report.Reason != "":
		return &Rejection{Report: *report, Verdict: verdict}
	case !report.Valid || report.Reason != "" || leaf == receipt.Hash{} || len(links) == 0 || links[len(links)-1].ReceiptID != leaf:
		return errStrayAnswer
	}
	return nil
}
