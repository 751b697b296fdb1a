package investigate

import (
	"context"
	"fmt"
	"net/url"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/ledger"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// MaxPageBytes is the size at which a page ends early, since one item may take megabytes.
const MaxPageBytes = 4 << 20

// A listing is one kind of thing to search for.
type listing struct {
	kinds   search.Kind
	filters []string
	sql     string
}

// selectListed reads, newest first, the rows with some ids and, unless $2 is
// empty, one owner. The bodies that begin past $3 bytes are left unread, as null.
// The last column is the MAC, which only verdicts have.
const selectListed = `
	SELECT id, %[2]s, CASE WHEN sum(octet_length(%[3]s)) OVER (ORDER BY id DESC) - octet_length(%[3]s) < $3::bigint THEN %[3]s END, %[4]s
	FROM %[1]s WHERE id = ANY ($1::uuid[]) AND $2::text IN ('', %[2]s) ORDER BY id DESC`

var (
	verdictListing = listing{search.Verdicts, VerdictFilters, fmt.Sprintf(selectListed, "verdicts", "consumer", "answer", "mac")}
	depositListing = listing{search.Deposit, DepositFilters, fmt.Sprintf(selectListed, "deposits", "depositor", "bundle", "NULL::bytea")}
)

// A listed is a row that a search found.
type listed struct {
	id    uuid.UUID
	owner string
	body  []byte
}

// Verdicts returns a page of the verdicts that match VerdictFilters, given as in a URL.
func (inv *Investigator) Verdicts(ctx context.Context, caller *auth.Principal, filters url.Values, paging registry.Paging) (api.Page[api.Verdict], error) {
	return listPage(ctx, inv, &verdictListing, caller, filters, paging, decodeVerdict)
}

func decodeVerdict(row *listed) (verdict api.Verdict, err error) {
	if err = json.Unmarshal(row.body, &verdict); err != nil {
		err = fmt.Errorf("verdict %s is damaged: %w", row.id, err)
	}
	return verdict, err
}

// Deposits returns a page of the deposits that match DepositFilters, given as in a URL.
func (inv *Investigator) Deposits(ctx context.Context, caller *auth.Principal, filters url.Values, paging registry.Paging) (api.Page[api.Deposit], error) {
	return listPage(ctx, inv, &depositListing, caller, filters, paging, func(row *listed) (api.Deposit, error) {
		deposit := api.Deposit{ID: row.id, Depositor: row.owner, DepositedAt: ledger.TimeOf(row.id)}
		var bundle receipt.Bundle
		if err := bundle.UnmarshalJSON(row.body); err != nil {
			return deposit, fmt.Errorf("deposit %s is damaged: %w", row.id, err)
		}
		for _, r := range bundle.Chain {
			deposit.ReceiptIDs = append(deposit.ReceiptIDs, r.ID)
		}
		return deposit, nil
	})
}

// listPage decodes the rows after it has given back the connection.
func listPage[T any](ctx context.Context, inv *Investigator, l *listing, caller *auth.Principal, filters url.Values, paging registry.Paging,
	decode func(*listed) (T, error),
) (api.Page[T], error) {
	rows, err := inv.list(ctx, l, caller, filters, paging)
	page := api.Page[T]{Items: make([]T, len(rows.Items)), NextCursor: rows.NextCursor}
	for i := 0; i < len(rows.Items) && err == nil; i++ {
		page.Items[i], err = decode(&rows.Items[i])
	}
	return page, err
}

func (inv *Investigator) list(ctx context.Context, l *listing, caller *auth.Principal, filters url.Values, paging registry.Paging) (page api.Page[listed], err error) {
	q, err := l.query(caller, filters, paging.Cursor)
	if err != nil {
		return page, err
	}
	err = inv.read(ctx, func(ctx context.Context, view *search.View) error {
		rows, last, more, err := l.find(ctx, view, inv.Registry, q, onlyOwner(caller), paging.Limit)
		page.Items = rows
		if more {
			page.NextCursor = new(last.String())
		}
		return err
	})
	return page, err
}

// onlyOwner returns the name whose rows alone the caller may see, or "" for all.
func onlyOwner(caller *auth.Principal) string {
	if caller.Role == api.RoleResponder || caller.Role == api.RoleAdmin {
		return ""
	}
	return caller.Name
}

// query reads a search. Its cursor is the last id of a page, so later writes cannot shift the next.
func (l *listing) query(caller *auth.Principal, filters url.Values, cursor string) (search.Query, error) {
	q, err := readFilters(filters, l.filters, l.kinds)
	if owner := onlyOwner(caller); owner != "" {
		q.Terms = append(q.Terms, search.Consumer.Term(owner))
	}
	if err != nil || cursor == "" {
		return q, err
	}
	last, err := uuid.Parse(cursor)
	if err != nil || last.Version() != 7 {
		return q, badFilter("cursor is not a next_cursor of this list")
	}
	if !endsBefore(&q, last) {
		q.Before = last
	}
	return q, nil
}

// find returns up to limit rows, the id that the page ends at, and whether there are more.
// It passes over hits whose rows are gone or forged.
func (l *listing) find(ctx context.Context, view *search.View, macs ledger.Authenticator, q search.Query, owner string, limit int) (found []listed, last uuid.UUID, more bool, err error) {
	if limit < 1 || limit > api.MaxPageSize {
		return nil, last, false, badFilter("limit must be an integer from 1 to %d", api.MaxPageSize)
	}
	var ids []pgtype.UUID
	room := MaxPageBytes
	fetch := func() error {
		rows, _ := view.DB.Query(ctx, l.sql, ids, owner, room)
		var row listed
		var mac []byte
		_, err := pgx.ForEachRow(rows, []any{(*[16]byte)(&row.id), &row.owner, &row.body, &mac}, func() error {
			if row.body != nil && !ledger.IsAuthentic(macs, mac, row.id, row.owner, row.body) {
				if !more {
					last = row.id
				}
				return nil
			}
			if more = more || row.body == nil || len(found) == limit; !more {
				found = append(found, row)
				last = row.id
				room -= len(row.body)
			}
			return nil
		})
		ids = nil
		return err
	}
	for hit, err := range view.Find(ctx, q) {
		if err != nil {
			return nil, last, false, err
		}
		if ids = append(ids, postgres.UUID(hit.ID)); len(ids) > limit {
			if err := fetch(); err != nil || more {
				return found, last, more, err
			}
		}
	}
	if len(ids) > 0 {
		err = fetch()
	}
	return found, last, more, err
}
