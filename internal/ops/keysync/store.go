package keysync

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/receipt"
)

// claim takes the turn of the deployer that has waited longest, and returns its name, or "" if
// none is due. A turn that is dated well in the future, as a wrong clock leaves one, is due too.
func (p *Poller) claim(ctx context.Context, followed []api.Deployer) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var names []string
	for _, deployer := range followed {
		names = append(names, deployer.Name)
	}
	var name string
	err := p.pool.QueryRow(ctx, `
		INSERT INTO key_sets AS held (deployer, polled_at)
		SELECT deployer, now() FROM unnest($1::text[]) AS followed (deployer) LEFT JOIN key_sets USING (deployer)
		WHERE polled_at IS NULL OR polled_at NOT BETWEEN now() - $2::interval AND now() + $2::interval
		ORDER BY polled_at NULLS FIRST LIMIT 1
		ON CONFLICT (deployer) DO UPDATE SET polled_at = now()
		WHERE held.polled_at NOT BETWEEN now() - $2::interval AND now() + $2::interval
		RETURNING deployer`, names, p.interval).Scan(&name)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil
	}
	return name, err
}

func (p *Poller) save(ctx context.Context, status *api.KeySetStatus) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	encoded, err := json.Marshal(status)
	if err != nil {
		return err
	}
	_, err = p.pool.Exec(ctx, `INSERT INTO key_sets (deployer, polled_at, status) VALUES ($1::text, now(), $2::bytea)
		ON CONFLICT (deployer) DO UPDATE SET status = excluded.status`, status.Deployer, encoded)
	if err != nil {
		return fmt.Errorf("saving a key set's status: %w", err)
	}
	return nil
}

// Statuses lists the latest outcome for each deployer that has a key set, less what admins have
// dealt with since.
func (p *Poller) Statuses(ctx context.Context, snapshot *registry.Snapshot, paging registry.Paging) (api.Page[api.KeySetStatus], error) {
	page, err := snapshot.KeySets(paging)
	if err != nil {
		return page, err
	}
	return page, p.load(ctx, snapshot, page.Items)
}

// Status is like Statuses, for one deployer. It returns nil if that has no key set.
func (p *Poller) Status(ctx context.Context, snapshot *registry.Snapshot, deployer string) (*api.KeySetStatus, error) {
	statuses := []api.KeySetStatus{{Deployer: deployer, URL: snapshot.Deployer(deployer).KeySetURL}}
	if statuses[0].URL == "" {
		return nil, nil
	}
	return &statuses[0], p.load(ctx, snapshot, statuses)
}

// load completes statuses that hold only a name and a URL.
func (p *Poller) load(ctx context.Context, snapshot *registry.Snapshot, statuses []api.KeySetStatus) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var names []string
	for _, status := range statuses {
		names = append(names, status.Deployer)
	}
	rows, _ := p.pool.Query(ctx, "SELECT array_position($1::text[], deployer) - 1, status FROM key_sets WHERE deployer = ANY ($1::text[])", names)
	var (
		i       int
		encoded []byte
	)
	_, err := pgx.ForEachRow(rows, []any{&i, &encoded}, func() error {
		var saved api.KeySetStatus
		if json.Unmarshal(encoded, &saved) != nil || saved.URL != statuses[i].URL {
			return nil // This URL has not been fetched yet.
		}
		saved.Awaiting = slices.DeleteFunc(saved.Awaiting, func(key api.AwaitingKey) bool {
			pinned := snapshot.Key(key.KeyID)
			return pinned != nil && pinned.Deployer == saved.Deployer
		})
		saved.Missing = slices.DeleteFunc(saved.Missing, func(id receipt.KeyID) bool {
			key := snapshot.Key(id)
			return key == nil || key.Status == api.StatusRevoked
		})
		statuses[i] = saved
		return nil
	})
	if err != nil {
		return fmt.Errorf("reading the key sets' statuses: %w", err)
	}
	return nil
}

// Totals counts what needs an admin's attention, across all key sets.
type Totals struct{ Failing, Awaiting int64 }

// Totals sums the latest statuses.
func (p *Poller) Totals(ctx context.Context) (totals Totals, err error) {
	page, err := p.Statuses(ctx, p.registry.Cached(), registry.Paging{Limit: math.MaxInt})
	for _, status := range page.Items {
		if status.Error != "" || len(status.Missing) > 0 {
			totals.Failing++
		}
		totals.Awaiting += int64(len(status.Awaiting))
	}
	return totals, err
}
