package investigate

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// maxArchiveBytes bounds the stored bundles that one query holds at a time. Tests lower it.
var maxArchiveBytes = 4 * api.MaxBodyBytes

// An archive reads the receipts of accepted verdicts and deposits, for one query.
type archive struct {
	ctx      context.Context
	view     *search.View
	verifier *verify.Verifier
	registry *registry.Snapshot
	now      time.Time

	bundles map[uuid.UUID]*receipt.Bundle // nil for a row that is gone
	links   map[receipt.Hash]*link
	size    int
	keys    map[string][]*api.Key
}

// A link is what the bundles read so far say of one receipt id.
type link struct {
	envelopes []*receipt.Receipt // one for each key
	parent    *receipt.Hash
	holder    uuid.UUID         // the verdict or deposit that it was read from
	bundles   []*receipt.Bundle // those that hold it and have auxiliary chains
}

func (inv *Investigator) inArchive(ctx context.Context, query func(*archive) error) error {
	snapshot, err := inv.freshRegistry(ctx)
	if err != nil {
		return err
	}
	return inv.read(ctx, func(ctx context.Context, view *search.View) error {
		return query(&archive{
			ctx: ctx, view: view, verifier: inv.Verifier, registry: snapshot, now: inv.Now(),
			bundles: map[uuid.UUID]*receipt.Bundle{}, links: map[receipt.Hash]*link{}, keys: map[string][]*api.Key{},
		})
	})
}

func noReceipt(id receipt.Hash) error {
	return errkind.NotFound.Errorf("receipt %s is in no accepted chain and no deposit", id)
}

// makeRoom forgets what was read, if that is much. Links from before are then stale.
func (a *archive) makeRoom() {
	if a.size > maxArchiveBytes/2 {
		clear(a.bundles)
		clear(a.links)
		a.size = 0
	}
}

// read returns the bundle of a verdict or deposit, or nil if it is gone, and notes its links.
func (a *archive) read(id uuid.UUID) (*receipt.Bundle, error) {
	if bundle, ok := a.bundles[id]; ok {
		return bundle, a.ctx.Err()
	}
	text, err := ledger.BundleOf(a.ctx, a.view.DB, id)
	if err != nil || text == nil {
		a.bundles[id] = nil
		return nil, err
	}
	return a.add(id, text)
}

func (a *archive) add(id uuid.UUID, text []byte) (*receipt.Bundle, error) {
	if a.size > maxArchiveBytes {
		return nil, errkind.Unprocessable.Errorf("the bundles that hold this history exceed %d MiB: ask for fewer of its receipts", maxArchiveBytes>>20)
	}
	bundle, err := receipt.ParseBundle(text)
	if err != nil {
		return nil, fmt.Errorf("the receipts of %s are damaged: %w", id, err)
	}
	a.bundles[id], a.size = bundle, a.size+len(text)
	for _, chain := range bundle.Chains() {
		for position := range chain {
			a.note(id, bundle, chain, position)
		}
	}
	return bundle, nil
}

func (a *archive) note(holder uuid.UUID, bundle *receipt.Bundle, chain receipt.Chain, position int) {
	r := chain[position]
	l := a.links[r.ID]
	if l == nil {
		l = &link{parent: parentOf(chain, position), holder: holder}
		a.links[r.ID] = l
	}
	if !l.isUnder(r.KeyID) {
		l.envelopes = append(l.envelopes, r)
	}
	if len(bundle.AuxiliaryChains) > 0 && !slices.Contains(l.bundles, bundle) {
		l.bundles = append(l.bundles, bundle)
	}
}

func (l *link) isUnder(key receipt.KeyID) bool {
	return slices.ContainsFunc(l.envelopes, func(r *receipt.Receipt) bool { return r.KeyID == key })
}

// parentOf goes by the chain where it can, since not every design names the parent's id.
func parentOf(chain receipt.Chain, position int) *receipt.Hash {
	if position > 0 {
		return new(chain[position-1].ID)
	}
	if id, ok := chain[0].ChainProof.PrevHash.Hash(); ok {
		return &id
	}
	return nil
}

// having yields the accepted verdicts and deposits that have all the terms, newest first.
func (a *archive) having(terms ...search.Term) iter.Seq2[search.Hit, error] {
	return a.view.Find(a.ctx, search.Query{Kinds: search.Evidence, Terms: terms})
}

func (a *archive) holdersOldestFirst(id receipt.Hash) iter.Seq2[search.Hit, error] {
	return a.view.Find(a.ctx, search.Query{Kinds: search.Evidence, Terms: []search.Term{search.Holding(id)}, OldestFirst: true})
}

// link reads a bundle that holds a receipt, unless one was read. It returns nil if there is none.
// The caller means to go on to as many ancestors, so their deposits are read too.
func (a *archive) link(id receipt.Hash, ancestors int) (*link, error) {
	if l := a.links[id]; l != nil {
		return l, nil
	}
	err := a.readDeposits(id, 1+ancestors)
	if l := a.links[id]; l != nil || err != nil {
		return l, err
	}
	for hit, err := range a.holdersOldestFirst(id) {
		if err == nil {
			_, err = a.read(hit.ID)
		}
		if l := a.links[id]; l != nil || err != nil {
			return l, err
		}
	}
	return nil, nil
}

// readDeposits reads the deposits that lead up from a leaf, until they hold count receipts.
func (a *archive) readDeposits(leaf receipt.Hash, count int) error {
	deposits, err := ledger.DepositsUpFrom(a.ctx, a.view.DB, leaf, count)
	for _, deposit := range deposits {
		if count <= 0 || a.bundles[deposit.ID] != nil {
			break
		}
		bundle, err := a.add(deposit.ID, deposit.Bundle)
		if err != nil {
			return err
		}
		count -= len(bundle.Chain)
	}
	return err
}

// earlierThan bounds the search for older holders of these links, so that its
// cost does not grow with the ledger: no receipt is stored before it was created.
func (a *archive) earlierThan(links ...*link) search.Query {
	created, held := links[0].envelopes[0].CreatedAt, links[0].holder
	for _, l := range links {
		if t := l.envelopes[0].CreatedAt; t.Before(created) {
			created = t
		}
		if bytes.Compare(l.holder[:], held[:]) > 0 {
			held = l.holder
		}
	}
	return search.Query{Kinds: search.Evidence, From: ledger.FirstID(created.Add(-a.verifier.Limits.Leeway)), Before: held, OldestFirst: true}
}

func (a *archive) firstSeen(l *link) (time.Time, error) {
	query := a.earlierThan(l)
	query.Terms = []search.Term{search.Holding(l.envelopes[0].ID)}
	for hit, err := range a.view.Find(a.ctx, query) {
		return ledger.TimeOf(hit.ID), err
	}
	return ledger.TimeOf(l.holder), nil
}

// prefetch readies one lookup for each id.
func (a *archive) prefetch(within search.Query, term func(receipt.Hash) search.Term, ids []receipt.Hash) error {
	terms := make([]search.Term, len(ids))
	for i, id := range ids {
		terms[i] = term(id)
	}
	return a.view.Prefetch(a.ctx, within, terms...)
}

// firstIDs returns the ids of up to limit hits.
func firstIDs(hits iter.Seq2[search.Hit, error], limit int) (ids []uuid.UUID, err error) {
	for hit, err := range hits {
		if err != nil {
			return nil, err
		}
		if ids = append(ids, hit.ID); len(ids) == limit {
			break
		}
	}
	return ids, nil
}

func idsOf(chain receipt.Chain) []receipt.Hash {
	ids := make([]receipt.Hash, len(chain))
	for i, r := range chain {
		ids[i] = r.ID
	}
	return ids
}
