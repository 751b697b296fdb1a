package verify

import (
	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/verify/lineage"
)

// checkLifecycle requires the receipt's lifecycle event and creation time to be
// consistent with the receipts before it.
func (c *chain) checkLifecycle(position int) *fault {
	earlier := lineage.Earlier{
		HasInstance: func(id string) bool { return isKnown(c, position, c.knownIndex().instances, id) },
		HasSystem:   func(id string) bool { return isKnown(c, position, c.knownIndex().systems, id) },
	}
	if err := lineage.CheckLifecycle(&c.receipts[position].Payload, c.parent(position), earlier, c.Limits.Leeway); err != nil {
		return faultf(api.LifecycleInvalid, "%v", err)
	}
	return nil
}
