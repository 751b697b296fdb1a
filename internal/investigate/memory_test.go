package investigate_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// A watchedMemory counts the reservations that pass through it.
type watchedMemory struct {
	investigate.Memory
	made, held atomic.Int64
}

func (w *watchedMemory) HoldEvidence(ctx context.Context, caller string, bytes int64) (func(), error) {
	release, err := w.Memory.HoldEvidence(ctx, caller, bytes)
	if err != nil {
		return nil, err
	}
	w.made.Add(1)
	w.held.Add(1)
	return func() {
		w.held.Add(-1)
		release()
	}, nil
}

func TestLargeReadsReserveMemoryAndTakeTurns(t *testing.T) {
	c := openCasebook(t, func(config *server.Config) {
		config.Admission = admission.DefaultLimits
		config.Admission.EvidenceBytes = 4 << 20 // enough for one of a caller's reads at a time
	})
	memory := &watchedMemory{Memory: c.API.Investigator.Memory}
	c.API.Investigator.Memory = memory
	small := c.delegate(c.acme)
	c.accept(small)
	c.wantHistory(small.Leaf(), "", "holds", "valid")
	c.equal(memory.made.Load(), int64(0))

	var chain *attest.Chain
	for range 20 {
		chain = c.sign(c.acme, chain, attest.Statement{Attributes: fmt.Appendf(nil, `{"padding":"%60000s"}`, "")})
	}
	request := api.Request{Bundle: chain.Bundle(), Output: new("ok"), Retain: true}
	verdict := "/verdicts/" + servertest.Decode[api.Verdict](c.consumer.Do("POST", "/verify", request), http.StatusOK).ID.String()
	c.deposit(chain.Bundle().Chain...)
	leaf := chain.Leaf()
	for _, path := range []string{
		verdict, verdict + "/evidence", "/deposits", c.path(leaf, ""), c.path(leaf, "/history"), c.path(leaf, "/replay"),
		c.path(leaf, "/compare/"+leaf.ID.String()), c.path(chain.Bundle().Chain[0], "/descendants"),
	} {
		before := memory.made.Load()
		var readers sync.WaitGroup
		statuses := make([]int, 3)
		for i := range statuses {
			readers.Go(func() { statuses[i] = c.Admin.Do("GET", path, nil).Status })
		}
		readers.Wait()
		c.equal([]any{path, statuses, memory.made.Load() - before}, []any{path, []int{200, 200, 200}, int64(3)})
	}
	faulttest.Await(t, "the release of every reservation", func() bool { return memory.held.Load() == 0 })
}

func TestAPageOfDescendantsReadsFewBundlesThatAddNothing(t *testing.T) {
	c := openCasebook(t)
	root := c.delegate(c.acme)
	var children []*attest.Chain
	for range 3 {
		partial, repeated := c.sign(c.acme, root), c.sign(c.acme, root)
		c.deposit(partial.Leaf())
		for range 50 {
			c.deposit(repeated.Bundle().Chain...)
		}
		children = append(children, partial, repeated)
	}
	slices.Reverse(children)
	path := c.path(root.Leaf(), "/descendants?limit=1")
	page := servertest.Decode[api.Page[api.StoredReceipt]](c.responder.Do("GET", path, nil), http.StatusOK)
	c.equal([]any{len(page.Items), page.NextCursor != nil}, []any{0, true})
	var found []api.StoredReceipt
	for page.NextCursor != nil {
		page = servertest.Decode[api.Page[api.StoredReceipt]](c.responder.Do("GET", path+"&cursor="+*page.NextCursor, nil), http.StatusOK)
		found = append(found, page.Items...)
	}
	c.equal(len(found), len(children))
	for i, child := range children {
		c.equal(found[i].ReceiptID, child.Leaf().ID)
	}
}
