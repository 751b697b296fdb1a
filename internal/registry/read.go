package registry

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
	"github.com/verifierd/verifierd/receipt"
)

// Anyone who can write to the database can insert a row into registry_events,
// under any version. An event counts only if its MAC is valid and it names the
// digest of all the events before it. Every other row is ignored.

// Row is a row of registry_events. Nothing about it has been checked.
type Row struct {
	Version int64
	ID      uuid.UUID
	Event   []byte
	// MAC is nil on the rows that a release without MACs wrote.
	MAC []byte
}

func (r *Row) macFields() [][]byte { return [][]byte{rowauth.Int(r.Version), r.ID[:], r.Event} }

// ReadRows returns the rows from a version on, oldest first.
func ReadRows(ctx context.Context, db postgres.Querier, from int64) ([]Row, error) {
	// The query is planned each time, because a plan that was cached when there were few events
	// would go on scanning all of them.
	rows, _ := db.Query(ctx, "SELECT version, id, event, mac FROM registry_events WHERE version >= $1::bigint ORDER BY version, id", pgx.QueryExecModeExec, from)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Row])
	if err != nil {
		return nil, fmt.Errorf("reading the registry: %w", err)
	}
	return all, nil
}

// A link is the end of a chain of events: what the next event must continue.
type link struct {
	// digest covers the stored bytes of every event so far.
	digest receipt.Hash
	// logNames counts the names that the log had when the last event was written.
	// It is zero while the events are from a release without MACs.
	logNames int
}

func (l link) followedBy(event []byte, logNames int) link {
	return link{digest: receipt.Sum(slices.Concat(l.digest[:], event)), logNames: logNames}
}

// An update is what the database holds beyond one of this replica's snapshots.
type update struct {
	// records are the events that follow the snapshot's.
	records []*Record
	// version and epoch are those of the last event, whether or not it is new.
	version int64
	epoch   uuid.UUID
	// tail and keys become the snapshot's tail and rowKeys.
	tail []uuid.UUID
	keys rowauth.Keys
}

// readAfter reads the events that follow a snapshot. It returns nil if the database lacks the
// snapshot's last event, which means that it was rolled back.
func (r *Registry) readAfter(ctx context.Context, db postgres.Querier, base *Snapshot) (*update, error) {
	rows, err := ReadRows(ctx, db, base.Version)
	if err != nil {
		return nil, err
	}
	// The keys are read after the rows, so that they include any that a restore has just added.
	keys, err := r.keyring.Keys(ctx, db)
	if err != nil {
		return nil, err
	}
	return followChain(base, rows, keys)
}

// followChain picks the genuine events from rows, which start at the snapshot's version.
func followChain(base *Snapshot, rows []Row, keys rowauth.Keys) (*update, error) {
	isBase := func(row Row) bool { return row.Version == base.Version && row.ID == base.Epoch }
	if base.Version > 0 && !slices.ContainsFunc(rows, isBase) {
		return nil, nil
	}
	result := &update{version: base.Version, epoch: base.Epoch, keys: keys}
	last := base.link
	for rest := rows; len(rest) > 0; {
		count := 1
		for count < len(rest) && rest[count].Version == rest[0].Version {
			count++
		}
		candidates := rest[:count]
		rest = rest[count:]
		if candidates[0].Version == base.Version {
			continue
		}
		record, err := pickNext(candidates, result.version+1, last, keys)
		if err != nil {
			return nil, err
		}
		if record != nil {
			result.records = append(result.records, record)
			result.version = record.Version
			result.epoch = record.ID
			last = record.link
		}
	}
	for _, row := range rows {
		if row.Version >= result.version {
			result.tail = append(result.tail, row.ID)
		}
	}
	return result, nil
}

// pickNext returns the one of a version's rows that continues the chain, or nil if all are forged.
//
// A restore leaves authentic events behind that someone may insert again. They
// are under an older name of the log than the event that records the restore,
// so the newest name wins. Under the current name, an authentic event that does
// not fit shows that another was removed. That could have been a revocation, so it is an error.
func pickNext(candidates []Row, version int64, last link, keys rowauth.Keys) (*Record, error) {
	var (
		best *Record
		tied bool
	)
	for _, row := range candidates {
		logNames := 1 + slices.IndexFunc(keys, func(key rowauth.Key) bool { return key.Valid(row.MAC, rowauth.Event, row.macFields()...) })
		beforeMACs := row.MAC == nil && last.logNames == 0
		if logNames == 0 && !beforeMACs || logNames < last.logNames {
			continue
		}
		record := &Record{link: last.followedBy(row.Event, logNames)}
		fits := json.Unmarshal(row.Event, record) == nil && row.Version == version && record.Version == version && record.ID == row.ID &&
			(beforeMACs || record.Previous == last.digest)
		switch {
		case !fits && (logNames == len(keys) || beforeMACs && len(candidates) == 1):
			return nil, errkind.Damaged.Errorf("registry event %d is missing or damaged, or an earlier one was changed: run verifierd audit", version)
		case !fits:
		case best == nil || logNames > best.link.logNames:
			best = record
			tied = false
		case logNames == best.link.logNames:
			tied = true
		}
	}
	if tied {
		return nil, errkind.Damaged.Errorf("the registry has two authentic events of version %d, of which a failover lost one and someone put it back: run verifierd audit", version)
	}
	return best, nil
}
