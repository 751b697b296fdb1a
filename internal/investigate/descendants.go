package investigate

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/registry"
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
func (inv *Investigator) Descendants(ctx context.Context, caller *auth.Principal, id receipt.Hash, paging registry.Paging) (page api.Page[api.StoredReceipt], err error) {
	if err := needRole(caller, api.RoleResponder, api.RoleAdmin); err != nil {
		return page, err
	}
	var after *place
	if paging.Cursor != "" {
		raw, err := base64.RawURLEncoding.DecodeString(paging.Cursor)
		if err != nil || len(raw) != len(place{}) {
			return page, errkind.Invalid.Errorf("the cursor is not one that this list gave")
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
	if l, err := a.link(origin, 0); err != nil {
		return nil, err
	} else if l == nil {
		return nil, noReceipt(origin)
	}
	d := &descent{archive: a, origin: origin, reached: map[receipt.Hash]int{}, placed: map[receipt.Hash]uuid.UUID{}}
	if err := d.followPartialDeposits(); err != nil {
		return nil, err
	}
	places, err := d.placesOf(d.reached, after)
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
		held, err := d.placesOf(derived, after)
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
func (d *descent) placesOf(depths map[receipt.Hash]int, after *place) (places []place, err error) {
	if len(d.placed) > maxReached {
		clear(d.placed)
	}
	unplaced := slices.DeleteFunc(slices.Collect(maps.Keys(depths)), func(id receipt.Hash) bool { return d.placed[id] != uuid.Nil })
	for ids := range slices.Chunk(unplaced, api.DefaultPageSize) {
		if err := d.prefetch(search.Query{Kinds: search.Evidence}, search.Holding, ids); err != nil {
			return nil, err
		}
		for _, id := range ids {
			if d.placed[id], err = d.firstHolder(id); err != nil {
				return nil, err
			}
		}
	}
	for id, depth := range depths {
		if p := placeOf(d.placed[id], id, depth); after == nil || newerFirst(*after, p) < 0 {
			places = append(places, p)
		}
	}
	return places, nil
}

// firstHolder returns the oldest verdict or deposit that holds a receipt, and that retention has not removed.
func (a *archive) firstHolder(id receipt.Hash) (uuid.UUID, error) {
	for hit, err := range a.holdersOldestFirst(id) {
		stored := a.bundles[hit.ID] != nil
		if err == nil && !stored {
			stored, err = ledger.Has(a.ctx, a.view.DB, hit.ID)
		}
		if stored || err != nil {
			return hit.ID, err
		}
	}
	return uuid.Nil, noReceipt(id)
}
