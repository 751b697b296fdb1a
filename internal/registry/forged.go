package registry

import (
	"context"
	"fmt"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/translog/rowauth"
)

// Authentic reports whether a replica made a MAC, and raises the alarm if none did.
func (r *Registry) Authentic(mac []byte, kind rowauth.Kind, fields ...[]byte) bool {
	valid := r.Cached().rowKeys.Valid(mac, kind, fields...)
	if !valid {
		r.keyring.Alarm.Raise(kind, 1)
	}
	return valid
}

// ReportForgedRows raises the alarm for the rows of registry_events that are no
// events and have appeared since the last call. It is not for concurrent use.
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

// adoptOlderRows vouches for what a release without MACs stored, if no replica
// has yet. The event that it adds names the digest of all the earlier ones, and
// once it exists no row without a MAC is believed.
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
