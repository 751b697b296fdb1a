package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// KeySets lists the key sets that the service follows, with the keys that await approval.
func (c *Client) KeySets(ctx context.Context) iter.Seq2[api.KeySetStatus, error] {
	return List[api.KeySetStatus](ctx, c, "/admin/key-sets", fullPages())
}

// SyncKeySet has the service fetch a deployer's key set now. A failed fetch is reported in the
// status, and is not an error.
func (c *Client) SyncKeySet(ctx context.Context, deployer string) (api.KeySetStatus, error) {
	return Do[api.KeySetStatus](ctx, c, Call{Method: http.MethodPost, Path: "/admin/key-sets/" + url.PathEscape(deployer) + "/sync", Repeatable: true})
}

// ApproveKey pins a key from its deployer's key set, or lifts a pinned key's suspension and its
// mark for review. It is never retried, because a late retry could lift a newer suspension.
func (c *Client) ApproveKey(ctx context.Context, id receipt.KeyID, approve api.ApproveKey) (api.Key, error) {
	return Do[api.Key](ctx, c, Call{Method: http.MethodPost, Path: keyPath(id) + "/approve", Body: approve})
}

// SubmitRevocation revokes the key that signed the statement. It works [WithoutToken].
func (c *Client) SubmitRevocation(ctx context.Context, statement api.RevocationStatement) error {
	key, err := Do[api.BarredKey](ctx, c, Call{Method: http.MethodPost, Path: "/revocations", Body: statement, Repeatable: true})
	if err == nil && (key.KeyID != receipt.KeyIDOf(statement.Key[:]) || key.Status != api.StatusRevoked) {
		return errStrayAnswer
	}
	return err
}
