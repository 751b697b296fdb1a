package verify

import "github.com/verifierd/verifierd/api"

// checkValidity requires the receipt to be neither dated in the future nor expired,
// and its lifetime to be within the limit.
func (c *chain) checkValidity(position int) *fault {
	r := c.receipts[position]
	switch {
	case r.CreatedAt.After(c.Now.Add(c.Limits.Leeway)):
		return faultf(api.NotYetValid, "the receipt claims to be created at %s, more than %s after now (%s): check the signer's clock", formatTime(r.CreatedAt), c.Limits.Leeway, formatTime(c.Now))
	case c.Purpose < Deposit && !c.Now.Before(r.ExpiresAt):
		return faultf(api.Expired, "the receipt expired at %s", formatTime(r.ExpiresAt))
	case c.Purpose < Deposit && !c.Floor.IsZero() && !c.Floor.Before(r.ExpiresAt):
		return faultf(api.Expired, "the receipt expires at %s, and the verifier has pruned its replay state up to %s: if that is in the future, its operator must check the clocks", formatTime(r.ExpiresAt), formatTime(c.Floor))
	case r.ExpiresAt.Sub(r.CreatedAt) > c.Limits.MaxLifetime:
		return faultf(api.LifetimeExceeded, "the receipt is valid until %s, more than the limit of %s after its creation", formatTime(r.ExpiresAt), c.Limits.MaxLifetime)
	}
	return nil
}
