package console

import (
	"cmp"
	"math"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

type approvalsPage struct {
	// Page lists the published keys that await approval.
	api.Page[api.Key]
	// Details says why each of them was not pinned without an admin.
	Details map[receipt.KeyID]string
	// Failing are the key sets whose latest fetch failed, or that lack a key.
	Failing []api.KeySetStatus
}

func listApprovals(v *visit) error {
	page := &approvalsPage{Details: map[receipt.KeyID]string{}}
	return v.renderList("approvals", "Keys that await approval", page, page.find(v))
}

func (p *approvalsPage) find(v *visit) error {
	sets, err := v.api.KeySets.Statuses(v.r.Context(), v.admitted.Snapshot, registry.Paging{Limit: math.MaxInt})
	if err != nil {
		return err
	}
	for _, set := range sets.Items {
		for _, key := range set.Awaiting {
			p.Details[key.KeyID] = key.Detail
		}
		if set.Error != "" || len(set.Missing) > 0 {
			p.Failing = append(p.Failing, set)
		}
	}
	found, err := registry.FindAwaitingKeys(sets.Items, registry.ListFilter{}, v.paging())
	p.Page = found.Page
	v.PreviousCursor = &found.PreviousCursor
	return err
}

func approveKey(v *visit) (outcome, error) {
	var id receipt.KeyID
	if id.UnmarshalText([]byte(v.field("key_id"))) != nil {
		return outcome{}, badRequest("the key id must be 16 hex digits")
	}
	notBefore, startErr := v.optionalTime("not_before")
	notAfter, endErr := v.optionalTime("not_after")
	if err := cmp.Or(startErr, endErr); err != nil {
		return outcome{}, err
	}
	before := v.admitted.Snapshot.Key(id)
	key, err := v.api.KeySets.Approve(v.r.Context(), registry.By(v.Caller), id, &api.ApproveKey{
		Deployer: v.field("deployer"), NotBefore: notBefore, NotAfter: notAfter, SystemID: v.optional("system_id"), TenantID: v.optional("tenant_id"),
	})
	if err != nil {
		return outcome{}, err
	}
	if before != nil && !before.NeedsReview && before.Status != api.StatusSuspended {
		return outcome{}, nothingChanged("the key is pinned already, and needs no approval")
	}
	result := done("The key %s of %s was approved.", id, name(key.Deployer))
	result.To = link("/approvals")
	return result, nil
}
