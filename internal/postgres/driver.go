package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/golang-migrate/migrate/v4/database"
	"github.com/jackc/pgx/v5"
)

// lockSchema's key is "vdschema" in ASCII. The idle timeout frees the lock if
// its holder is cut off; a migration itself may take as long as it needs.
const lockSchema = `
	SET LOCAL idle_in_transaction_session_timeout = '30s';
	SET LOCAL statement_timeout = 0;
	SELECT pg_advisory_xact_lock(x'7664736368656d61'::bigint)`

// txDriver lets golang-migrate work inside the caller's transaction. The library's own driver
// takes a session lock, which does not work behind PgBouncer, and commits a dirty flag that would
// outlive a crash.
type txDriver struct {
	ctx    context.Context
	tx     pgx.Tx
	latest int
}

func (d *txDriver) Lock() error {
	_, err := d.tx.Exec(d.ctx, lockSchema)
	return err
}

// Unlock does nothing: the lock ends with the transaction.
func (d *txDriver) Unlock() error { return nil }

// Version returns the schema's version. It fails if that is newer than this program knows.
func (d *txDriver) Version() (version int, dirty bool, err error) {
	// to_regclass could answer from a cache filled before the lock was won.
	var exists bool
	err = d.tx.QueryRow(d.ctx, `SELECT EXISTS (
		SELECT FROM pg_class WHERE relname = 'schema_migrations' AND pg_table_is_visible(oid))`).Scan(&exists)
	version = database.NilVersion
	if err == nil && exists {
		err = d.tx.QueryRow(d.ctx, `SELECT version FROM schema_migrations`).Scan(&version)
	}
	if err != nil {
		return 0, false, fmt.Errorf("read the schema's version: %w", err)
	}
	if version > d.latest {
		return 0, false, fmt.Errorf("the database's schema is version %d, newer than this verifierd knows (%d): upgrade verifierd", version, d.latest)
	}
	return version, false, nil
}

// SetVersion stores the version. It never stores the dirty flag, because no other transaction can
// see a half-done migration.
func (d *txDriver) SetVersion(version int, dirty bool) error {
	if dirty {
		return nil
	}
	_, err := d.tx.Exec(d.ctx, `
		CREATE TABLE IF NOT EXISTS schema_migrations (version bigint PRIMARY KEY);
		DELETE FROM schema_migrations`)
	if err != nil {
		return err
	}
	_, err = d.tx.Exec(d.ctx, `INSERT INTO schema_migrations (version) VALUES ($1)`, version)
	return err
}

func (d *txDriver) Run(migration io.Reader) error {
	sql, err := io.ReadAll(migration)
	if err != nil {
		return err
	}
	_, err = d.tx.Exec(d.ctx, string(sql))
	return err
}

func (d *txDriver) Open(string) (database.Driver, error) { return nil, errors.ErrUnsupported }
func (d *txDriver) Drop() error                          { return errors.ErrUnsupported }
func (d *txDriver) Close() error                         { return nil }
