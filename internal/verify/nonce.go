package verify

import (
	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// checkNonce requires the receipts of one chain to have distinct nonces.
func (c *chain) checkNonce(position int) *fault {
	if c.nonces == nil {
		c.nonces = make(map[receipt.Nonce]int, len(c.receipts))
	}
	nonce := c.receipts[position].Nonce
	if earlier, ok := c.nonces[nonce]; ok {
		return faultf(api.NonceDuplicate, "the receipt at position %d already has the nonce %s", earlier, nonce)
	}
	c.nonces[nonce] = position
	return nil
}
