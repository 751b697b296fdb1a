package translog

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// A Keyring derives the keys that authenticate rows from the log's private key.
type Keyring struct {
	// Alarm is where to report a row that none of the keys authenticates.
	Alarm *rowauth.Alarm

	private ed25519.PrivateKey
}

// OpenKeyring is for commands that change the database without running a
// replica. It fails unless the file holds the private key of the database's log.
func OpenKeyring(ctx context.Context, db postgres.Querier, keyFile string, log *slog.Logger) (*Keyring, error) {
	key, err := ReadKey(ctx, db)
	if err != nil {
		return nil, err
	}
	s, err := key.signerIn(keyFile)
	if err != nil {
		return nil, err
	}
	return s.keyring(log), nil
}

func (s *signer) keyring(log *slog.Logger) *Keyring {
	return &Keyring{Alarm: rowauth.NewAlarm(log), private: s.private}
}

// Keys returns a key for each name that the database's log has had. It reads
// the names every time, because a restore adds one.
func (k *Keyring) Keys(ctx context.Context, db postgres.Querier) (rowauth.Keys, error) {
	rows, _ := db.Query(ctx, "SELECT split_part(verifier_key, '+', 1) FROM log_identity ORDER BY restores")
	keys, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (rowauth.Key, error) {
		name, err := pgx.RowTo[string](row)
		return rowauth.Derive(k.private, name), err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the log's names: %w", err)
	}
	if len(keys) == 0 {
		return nil, ErrNoLog
	}
	return keys, nil
}
