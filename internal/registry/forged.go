package registry

import (
	"context"
	"fmt"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// Authentic reports whether a replica of this database made the MAC for these fields. If none did,
// it also raises the alarm for forged rows.
func (r *Registry) Authentic(mac []byte, kind rowauth.Kind, fields ...[]byte) bool {
	valid := r.Cached().rowKeys.Valid(mac, kind, fields...)
	if !valid {
		r.keyring.Alarm.Raise(kind, 1)
	}
	return valid
}

// ReportForgedRows raises the alarm for the forged rows that have appeared in registry_events
// since the last call. It is not for concurrent use.
func (r *Registry) ReportForgedRows(ctx context.Context) error {
	snapshot, err := r.Fresh(ctx)
	if err != nil {
		return err
	}
	var older int64
	if err := r.pool.QueryRow(ctx, "SELECT count(*) FROM registry_events WHERE version < $1::bigint", snapshot.Version).Scan(&older); err != nil {
		return fmt.Errorf("counting the registry's rows: %w", err)
	}
	forged := older + int64(len(snapshot.tail)) - snapshot.Version
	if forged > r.forgedRows {
		r.keyring.Alarm.Raise(rowauth.Event, forged-r.forgedRows)
	}
	r.forgedRows = max(forged, 0)
	return nil
}

// adoptOlderRows authenticates the rows that a release without MACs stored, unless another replica
// has done so. It adds an event that carries the digest of all the earlier ones. Once that event
// exists, no further row without a MAC is trusted.
func (r *Registry) adoptOlderRows(ctx context.Context) error {
	needed := func(s *Snapshot) bool { return s.Version > 0 && s.link.logNames == 0 }
	if !needed(r.Cached()) {
		return nil
	}
	return r.change(ctx, Service, func(c *change) error {
		if needed(c.Snapshot) {
			c.add(api.Event{Action: api.AuthenticationBeganAction, Subject: "registry and log", Reason: "the earlier rows were stored without a MAC"})
			c.afterStore = func(key rowauth.Key) error { return r.keyring.AdoptOlderRows(ctx, c.tx, key) }
		}
		return nil
	})
}
