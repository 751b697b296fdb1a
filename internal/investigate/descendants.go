package investigate

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/search"
	"github.com/verifierd/verifierd/receipt"
)

// maxPageBytes ends a page early if its receipts are large.
const maxPageBytes = api.MaxBodyBytes

// A place orders descendants, and is the cursor: the verdict or deposit that
// first held one, its depth, and its id.
type place [16 + 2 + 32]byte

func placeOf(holder uuid.UUID, id receipt.Hash, depth int) place {
	return place(slices.Concat(holder[:], binary.BigEndian.AppendUint16(nil, uint16(depth)), id[:]))
}

func (p place) holder() uuid.UUID     { return uuid.UUID(p[:16]) }
func (p place) receipt() receipt.Hash { return receipt.Hash(p[18:]) }
func newerFirst(a, b place) int       { return bytes.Compare(b[:], a[:]) }

// Descendants lists what derives from a receipt, by parent or by depends_on, newest first.
func (inv *Investigator) Descendants(ctx context.Context, caller *api.Token, id receipt.Hash, paging registry.Paging) (page api.Page[api.StoredReceipt], err error) {
	if err := needRole(caller, api.RoleResponder, api.RoleAdmin); err != nil {
		return page, err
	}
	var after *place
	if paging.Cursor != "" {
		raw, err := base64.RawURLEncoding.DecodeString(paging.Cursor)
		if err != nil || len(raw) != len(place{}) {
			return page, api.Problemf(http.StatusBadRequest, "the cursor is not one that this list gave")
		}
		after = (*place)(raw)
	}
	err = inv.inArchive(ctx, func(a *archive) error {
		places, err := a.descendants(id, after, paging.Limit+1)
		if err == nil {
			page, err = a.pageOf(places, paging.Limit)
		}
		return err
	})
	return page, err
}

func (a *archive) pageOf(places []place, limit int) (page api.Page[api.StoredReceipt], err error) {
	size := 0
	for i, p := range places {
		if i > 0 && (i >= limit || size > maxPageBytes) {
			page.NextCursor = new(base64.RawURLEncoding.EncodeToString(places[i-1][:]))
			break
		}
		stored, err := a.stored(p.receipt())
		if err != nil {
			return page, err
		}
		page.Items, size = append(page.Items, stored), size+len(stored.Receipt.JSON())
	}
	return page, nil
}

// descendants returns at least the next count places, if there are as many.
//
// A whole bundle holds all that its receipts derive from. So the bundles that
// hold the origin show every descendant, and are read only as far as the page
// goes. The exceptions hang on deposits that start below their root.
func (a *archive) descendants(origin receipt.Hash, after *place, count int) ([]place, error) {
	if l, err := a.link(origin); err != nil {
		return nil, err
	} else if l == nil {
		return nil, noReceipt(origin)
	}
	d := &descent{archive: a, origin: origin, reached: map[receipt.Hash]int{}}
	if err := d.followPartialDeposits(); err != nil {
		return nil, err
	}
	places, err := a.placesOf(d.reached, after)
	if err != nil {
		return nil, err
	}
	query := search.Query{Kinds: search.Evidence, Terms: []search.Term{search.Holding(origin)}}
	if after != nil {
		query.Before = ledger.FirstID(ledger.TimeOf(after.holder()).Add(time.Microsecond))
	}
	found := 0
	for hit, err := range a.view.Find(a.ctx, query) {
		if err != nil {
			return nil, err
		}
		derived, err := d.derivedIn(hit.ID)
		if err != nil {
			return nil, err
		}
		held, err := a.placesOf(derived, after)
		if err != nil {
			return nil, err
		}
		held = slices.DeleteFunc(held, func(p place) bool { return p.holder() != hit.ID })
		// Those that were reached before may be older than a holder that is yet to be read.
		if places, found = append(places, held...), found+len(held); found >= count {
			break
		}
	}
	slices.SortFunc(places, newerFirst)
	return places[:min(count, len(places))], nil
}

// placesOf leaves out the receipts that earlier pages had.
func (a *archive) placesOf(depths map[receipt.Hash]int, after *place) (places []place, err error) {
	for ids := range slices.Chunk(slices.Collect(maps.Keys(depths)), api.MaxPageSize) {
		if err := a.prefetch(search.Holding, ids); err != nil {
			return nil, err
		}
		for _, id := range ids {
			a.makeRoom()
			holder, err := a.firstHolder(id)
			if err != nil {
				return nil, err
			}
			if p := placeOf(holder, id, depths[id]); after == nil || newerFirst(*after, p) < 0 {
				places = append(places, p)
			}
		}
	}
	return places, nil
}
