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

// maxPageBytes is the size at which a page of descendants ends early.
const maxPageBytes = api.MaxBodyBytes

// A position is the sort key of a descendant, and is also the cursor. It concatenates the id of
// the receipt's oldest holder, the receipt's depth and the receipt's id.
type position [16 + 2 + 32]byte

func positionOf(holder uuid.UUID, id receipt.Hash, depth int) position {
	return position(slices.Concat(holder[:], binary.BigEndian.AppendUint16(nil, uint16(depth)), id[:]))
}

func (p position) holder() uuid.UUID     { return uuid.UUID(p[:16]) }
func (p position) receipt() receipt.Hash { return receipt.Hash(p[18:]) }
func newerFirst(a, b position) int       { return bytes.Compare(b[:], a[:]) }

// Descendants returns a page of the receipts that derive from a receipt, through parents or
// depends_on, newest first. It is for responders and admins. A receipt that is not stored is
// errkind.NotFound.
func (inv *Investigator) Descendants(ctx context.Context, caller *auth.Principal, id receipt.Hash, paging registry.Paging) (page api.Page[api.StoredReceipt], err error) {
	if err := auth.Responders.Authorize(caller); err != nil {
		return page, err
	}
	var after *position
	if paging.Cursor != "" {
		raw, err := base64.RawURLEncoding.DecodeString(paging.Cursor)
		if err != nil || len(raw) != len(position{}) {
			return page, errkind.Invalid.Errorf("the cursor is not one that this list gave")
		}
		after = (*position)(raw)
	}
	err = inv.withReader(ctx, func(rd *reader) error {
		positions, err := rd.descendants(id, after, paging.Limit+1)
		if err != nil {
			return err
		}
		page, err = rd.pageOf(positions, paging.Limit)
		return err
	})
	return page, err
}

func (rd *reader) pageOf(positions []position, limit int) (page api.Page[api.StoredReceipt], err error) {
	size := 0
	for i, p := range positions {
		if i > 0 && (i >= limit || size > maxPageBytes) {
			page.NextCursor = new(base64.RawURLEncoding.EncodeToString(positions[i-1][:]))
			break
		}
		stored, err := rd.stored(p.receipt())
		if err != nil {
			return page, err
		}
		page.Items = append(page.Items, stored)
		size += len(stored.Receipt.JSON())
	}
	return page, nil
}

// descendants returns the positions of the next count descendants, or of all that remain.
//
// A complete bundle contains everything that its receipts derive from, so most descendants are
// in a bundle that also contains the origin. Those bundles are read only as far as the page
// needs. The other descendants are in partial deposits, which start below their root, and are
// all found first.
func (rd *reader) descendants(origin receipt.Hash, after *position, count int) ([]position, error) {
	l, err := rd.link(origin, 0)
	if err != nil {
		return nil, err
	}
	if l == nil {
		return nil, noReceipt(origin)
	}
	d := &descent{reader: rd, origin: origin, reached: map[receipt.Hash]int{}, firstHolders: map[receipt.Hash]uuid.UUID{}}
	if err := d.followPartialDeposits(); err != nil {
		return nil, err
	}
	positions, err := d.positionsOf(d.reached, after)
	if err != nil {
		return nil, err
	}
	query := search.Query{Kinds: search.Evidence, Terms: []search.Term{search.Holding(origin)}}
	if after != nil {
		query.Before = ledger.FirstID(ledger.TimeOf(after.holder()).Add(time.Microsecond))
	}
	found := 0
	for hit, err := range rd.view.Find(rd.ctx, query) {
		if err != nil {
			return nil, err
		}
		derived, err := d.derivedIn(hit.ID)
		if err != nil {
			return nil, err
		}
		held, err := d.positionsOf(derived, after)
		if err != nil {
			return nil, err
		}
		held = slices.DeleteFunc(held, func(p position) bool { return p.holder() != hit.ID })
		positions = append(positions, held...)
		// Descendants from partial deposits do not count towards the page, because they may be
		// older than a holder that has not been read yet.
		found += len(held)
		if found >= count {
			break
		}
	}
	slices.SortFunc(positions, newerFirst)
	return positions[:min(count, len(positions))], nil
}

// positionsOf returns the positions of these receipts, except those that were on earlier pages.
func (d *descent) positionsOf(depths map[receipt.Hash]int, after *position) (positions []position, err error) {
	if len(d.firstHolders) > maxReached {
		clear(d.firstHolders)
	}
	unknown := slices.DeleteFunc(slices.Collect(maps.Keys(depths)), func(id receipt.Hash) bool { return d.firstHolders[id] != uuid.Nil })
	for ids := range slices.Chunk(unknown, api.DefaultPageSize) {
		if err := d.prefetch(search.Query{Kinds: search.Evidence}, search.Holding, ids); err != nil {
			return nil, err
		}
		for _, id := range ids {
			d.firstHolders[id], err = d.firstHolder(id)
			if err != nil {
				return nil, err
			}
		}
	}
	for id, depth := range depths {
		if p := positionOf(d.firstHolders[id], id, depth); after == nil || newerFirst(*after, p) < 0 {
			positions = append(positions, p)
		}
	}
	return positions, nil
}

// firstHolder returns the oldest holder of a receipt that retention has not deleted.
func (rd *reader) firstHolder(id receipt.Hash) (uuid.UUID, error) {
	for hit, err := range rd.holdersOldestFirst(id) {
		stored := rd.bundles[hit.ID] != nil
		if err == nil && !stored {
			stored, err = ledger.Has(rd.ctx, rd.view.DB, hit.ID)
		}
		if stored || err != nil {
			return hit.ID, err
		}
	}
	return uuid.Nil, noReceipt(id)
}
