// Package registry keeps the pinned keys, the deployers' settings, the policies and
// the API tokens, and hands out immutable snapshots of them.
//
// # Events and snapshots
//
// The database holds only an insert-only list of events, such as "key pinned" and
// "token deleted". Each replica applies them in order to build a [Snapshot] in
// memory. A snapshot's version is the number of its last event. Its epoch is that
// event's random id, which tells it from a snapshot that reached the same version
// by other events, as one can after a rollback.
//
// There are three ways to read. [Registry.Cached] costs nothing, and may be out of
// date. [Registry.Fresh] asks the database, and includes every change that was
// answered before the call. [Registry.Hold] also keeps the registry from changing
// until the caller's transaction ends.
//
// # Why a revocation takes effect at once
//
// A change takes a PostgreSQL advisory lock exclusively. A transaction that commits
// verdicts takes the same lock shared, through Hold, and then looks for newer
// events. So by the time a revocation returns, every accept under the old epoch has
// committed, and every later transaction sees the revocation. See lock.go.
//
// # Forged rows
//
// Each event carries a MAC and the digest of all the events before it. Someone who
// can write to the database, but lacks the log key, cannot add an event: the row
// is ignored, and an alarm is raised. See read.go and forged.go.
//
// # A database that loses events
//
// If the database is rolled back under a running replica, that replica still
// remembers the revocations, deleted tokens, suspensions and enforced policies, and
// writes them again before it uses the registry. See rollback.go. While verdicts are stopped because
// commits were lost, a token can only take access away. See stopped.go.
//
// Each replica also copies every event to a journal in its data directory. A
// restore merges the journals into the restored registry (reapply.go), and then
// verdicts wait until an admin has confirmed the result (restore.go).
package registry
