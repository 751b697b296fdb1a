package verify

import "github.com/verifierd/verifierd/api"

// checkValidity is check 5.
func (c *chain) checkValidity(position int) *fault {
	r := c.receipts[position]
	switch {
	case r.CreatedAt.After(c.Now.Add(c.Limits.Leeway)):
		return faultf(api.NotYetValid, "the receipt claims to be created at %s, more than %s after now (%s): check the signer's clock", stamp(r.CreatedAt), c.Limits.Leeway, stamp(c.Now))
	case c.Purpose < Deposit && (!c.Now.Before(r.ExpiresAt) || !c.Floor.IsZero() && !c.Floor.Before(r.ExpiresAt)):
		return faultf(api.Expired, "the receipt expired at %s", stamp(r.ExpiresAt))
	case r.ExpiresAt.Sub(r.CreatedAt) > c.Limits.MaxLifetime:
		return faultf(api.LifetimeExceeded, "the receipt is valid until %s, more than the limit of %s after its creation", stamp(r.ExpiresAt), c.Limits.MaxLifetime)
	}
	return nil
}
