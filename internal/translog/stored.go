package translog

import (
	"context"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/postgres"
)

const treeSize = "coalesce((SELECT first_leaf + leaf_count FROM log_batches ORDER BY first_leaf DESC LIMIT 1), 0)"

// Stored is where the database says that the log stands.
type Stored struct {
	// Size counts the leaves in the tree. The last of them may be unsigned, or forged.
	Size int64
	// Checkpoint is the newest genuine checkpoint. If there is none, it is the text of
	// the newest row, which Key.Open will refuse, or empty.
	Checkpoint string
}

type checkpointRow struct {
	Size     int64
	Restores int32
	Note     string
}

// wrote reports whether a holder of the key wrote a row. Checkpoints are public,
// so a valid one that is stored under another size is a forgery too.
func (k *Key) wrote(row checkpointRow) bool {
	head, err := k.Open(row.Note)
	return err == nil && head.N == row.Size
}

// ReadStored returns the tree's size and the newest checkpoint that this key signed.
// Anyone who can write to the database can add a row to log_checkpoints, so it skips
// newer rows that are not genuine, and returns how many it skipped.
func (k *Key) ReadStored(ctx context.Context, db postgres.Querier) (stored Stored, forged int64, err error) {
	var newest checkpointRow
	err = db.QueryRow(ctx, `SELECT `+treeSize+`, coalesce(size, 0), coalesce(note, '') FROM (SELECT) AS one
		LEFT JOIN (SELECT size, note FROM log_checkpoints ORDER BY size DESC, restores DESC LIMIT 1) AS newest ON true`).
		Scan(&stored.Size, &newest.Size, &newest.Note)
	if err != nil {
		return Stored{}, 0, fmt.Errorf("reading the log's newest checkpoint: %w", err)
	}
	stored.Checkpoint = newest.Note
	if k.wrote(newest) {
		return stored, 0, nil
	}
	genuine, forged, err := k.findGenuineCheckpoint(ctx, db)
	if err != nil || genuine == "" {
		return stored, 0, err
	}
	// The size is read again, since the checkpoint may be newer than the first reading.
	size, err := readTreeSize(ctx, db)
	return Stored{Size: size, Checkpoint: genuine}, forged, err
}

// findGenuineCheckpoint searches from the newest row backwards. It returns "" if no row is genuine.
func (k *Key) findGenuineCheckpoint(ctx context.Context, db postgres.Querier) (checkpoint string, skipped int64, err error) {
	last := checkpointRow{Size: math.MaxInt64, Restores: math.MaxInt32}
	for {
		rows, _ := db.Query(ctx, `SELECT size, restores, note FROM log_checkpoints WHERE (size, restores) < ($1::bigint, $2::int)
			ORDER BY size DESC, restores DESC LIMIT 64`, last.Size, last.Restores)
		page, err := pgx.CollectRows(rows, pgx.RowToStructByPos[checkpointRow])
		if err != nil {
			return "", 0, fmt.Errorf("looking for a genuine checkpoint: %w", err)
		}
		if len(page) == 0 {
			return "", skipped, nil
		}
		for _, row := range page {
			if k.wrote(row) {
				return row.Note, skipped, nil
			}
			skipped++
			last = row
		}
	}
}

func readTreeSize(ctx context.Context, db postgres.Querier) (int64, error) {
	var size int64
	if err := db.QueryRow(ctx, "SELECT "+treeSize).Scan(&size); err != nil {
		return 0, fmt.Errorf("reading the size of the log: %w", err)
	}
	return size, nil
}
