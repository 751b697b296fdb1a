// Package rowauth authenticates the rows that replicas store, so that someone who can insert rows
// into the database, but lacks the log key, cannot forge one.
//
// A row carries an HMAC-SHA-256 under a key that is derived from the log's private key and the
// log's name. The name is random for each database and changes with each restore, so a row is
// worthless in any other database, even in a restored copy that shares the log key.
package rowauth

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// A Kind says what a MAC is for, so that a MAC on one kind of row never passes
// for another. The kinds of rows are named after their tables. Stored MACs
// depend on these values, so they must not change.
type Kind string

// The kinds of authenticated rows.
const (
	Event        Kind = "registry_events"
	QueuedLeaves Kind = "log_queue"
	LogBatch     Kind = "log_batches"
	Checkpoint   Kind = "log_checkpoints" // authenticated by its signature, and not by a MAC
	Verdict      Kind = "verdicts"
	Session      Kind = "console_sessions"
	Delivery     Kind = "webhook_deliveries"
)

// Kinds lists the kinds of authenticated rows.
func Kinds() []Kind {
	return []Kind{Event, QueuedLeaves, LogBatch, Checkpoint, Verdict, Session, Delivery}
}

// Key computes MACs for one name of one log.
type Key struct{ secret []byte }

// Derive returns the key for a log's private key and one of its names.
func Derive(logKey ed25519.PrivateKey, logName string) Key {
	secret, err := hkdf.Key(sha256.New, logKey.Seed(), nil, "verifierd row authentication v1\n"+logName, sha256.Size)
	if err != nil {
		panic(err) // HKDF fails only for lengths that are not used here
	}
	return Key{secret}
}

// MAC authenticates a list of fields. Their boundaries count as well as their bytes.
func (k Key) MAC(kind Kind, fields ...[]byte) []byte {
	mac := hmac.New(sha256.New, k.secret)
	var length [8]byte
	add := func(field []byte) {
		binary.BigEndian.PutUint64(length[:], uint64(len(field)))
		mac.Write(length[:])
		mac.Write(field)
	}
	add([]byte(kind))
	for _, field := range fields {
		add(field)
	}
	return mac.Sum(nil)
}

// Valid reports, in constant time, whether this key made the MAC for these fields.
func (k Key) Valid(mac []byte, kind Kind, fields ...[]byte) bool {
	return hmac.Equal(mac, k.MAC(kind, fields...))
}

// Int encodes a number as a field.
func Int(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// Keys holds a key for each name that a database's log has had, oldest first.
type Keys []Key

// Current returns the key for new rows.
func (ks Keys) Current() Key { return ks[len(ks)-1] }

// Original returns the key that every restored copy of the database shares. It
// is for files that must outlast restores.
func (ks Keys) Original() Key { return ks[0] }

// Valid reports whether any of the keys made the MAC. A row from before a restore has a MAC under
// one of the older keys.
func (ks Keys) Valid(mac []byte, kind Kind, fields ...[]byte) bool {
	for _, key := range slices.Backward(ks) {
		if key.Valid(mac, kind, fields...) {
			return true
		}
	}
	return false
}
