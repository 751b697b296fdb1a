package registry

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

func keyNamed(name string) rowauth.Key {
	return rowauth.Derive(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), name)
}

var (
	beforeRestore, afterRestore = keyNamed("first"), keyNamed("second")
	restoredKeys                = rowauth.Keys{beforeRestore, afterRestore}
)

// grow returns the rows with more events after them. A nil key writes them as a release without MACs did.
func grow(rows []Row, count int, key *rowauth.Key) []Row {
	rows = slices.Clone(rows)
	for range count {
		record := &Record{Event: api.Event{ID: uuid.New(), Version: int64(len(rows) + 1)}}
		if key != nil {
			var last link
			for _, row := range rows {
				last = last.followedBy(row.Event, 0)
			}
			record.Previous = last.digest
		}
		row := Row{Version: record.Version, ID: record.ID, Event: must.Get(json.Marshal(record))}
		if key != nil {
			row.MAC = key.MAC(rowauth.Event, row.macFields()...)
		}
		rows = append(rows, row)
	}
	return rows
}

// follow reads the rows as the database would give them.
func follow(base *Snapshot, rows []Row) (*update, error) {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row Row) bool { return row.Version < base.Version })
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Or(cmp.Compare(a.Version, b.Version), bytes.Compare(a.ID[:], b.ID[:])) })
	return followChain(base, rows, restoredKeys)
}

func TestNoInsertedRowChangesWhichEventsCount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		older := grow(nil, rapid.IntRange(0, 3).Draw(t, "events without a MAC"), nil)
		backup := grow(older, rapid.IntRange(1, 3).Draw(t, "events in the backup"), &beforeRestore)
		genuine := grow(backup, rapid.IntRange(1, 3).Draw(t, "events since the restore"), &afterRestore)
		lost := grow(backup, 5, &beforeRestore)[len(backup):]
		rehearsal := grow(backup, 5, new(keyNamed("rehearsal")))[len(backup):]

		rows := slices.Clone(genuine)
		for range rapid.IntRange(1, 8).Draw(t, "inserted rows") {
			row := rapid.SampledFrom(slices.Concat(genuine, lost, rehearsal)).Draw(t, "copied row")
			switch rapid.IntRange(0, 3).Draw(t, "change") {
			case 0:
				row.Version = rapid.Int64Range(1, 12).Draw(t, "version")
			case 1:
				row.ID = uuid.New()
			case 2:
				row = grow(genuine, 1, nil)[len(genuine)]
			}
			// The database's own constraints refuse these.
			taken := slices.ContainsFunc(rows, func(other Row) bool {
				return other.Version == row.Version && (other.ID == row.ID || other.MAC == nil && row.MAC == nil)
			})
			if !taken {
				rows = append(rows, row)
			}
		}
		known := rapid.IntRange(0, len(genuine)).Draw(t, "events that the replica knows")
		found, err := follow(Build(must.Get(follow(Build(nil), genuine[:known])).records), rows)
		if err != nil || !slices.EqualFunc(found.records, genuine[known:], func(r *Record, row Row) bool { return r.ID == row.ID }) {
			t.Fatalf("got %+v, %v", found, err)
		}
	})
}

func TestAChainThatLacksAnEventIsRefused(t *testing.T) {
	older := grow(nil, 2, nil)
	genuine := grow(older, 3, &afterRestore)
	rewritten := slices.Clone(genuine)
	rewritten[1] = grow(older[:1], 1, nil)[1]
	for name, rows := range map[string][]Row{
		"an event removed":          slices.Delete(slices.Clone(genuine), 3, 4),
		"an older event removed":    genuine[1:],
		"an older event rewritten":  rewritten,
		"two events of one version": append(slices.Clone(genuine), grow(genuine[:4], 1, &afterRestore)[4]),
	} {
		if _, err := follow(Build(nil), rows); err == nil || !strings.Contains(err.Error(), "run verifierd audit") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
