package translog

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/postgres/continuity"
)

const (
	// roundInterval is the time between rounds, and so the longest that a leaf usually waits.
	roundInterval = 250 * time.Millisecond
	// roundTimeout bounds the wait for a database that does not answer.
	roundTimeout = 10 * time.Second
	// lastRoundTimeout bounds the final round, which a replica runs when it stops.
	lastRoundTimeout = 2 * time.Second
	// saveInterval is how far the checkpoint on disk may lag after a crash.
	saveInterval = 2 * time.Second
	// sweepInterval is how often the whole queue is read, for rows restored from another server.
	sweepInterval = time.Minute
)

// Config is what a replica needs to keep the log.
type Config struct {
	Pool *pgxpool.Pool
	// KeyFile holds the private key. It is made only along with a new log.
	KeyFile string
	// DataDir keeps the last checkpoint, so that a restart does not forget it.
	DataDir datadir.Dir
	// Continuity is passed on to the guard.
	Continuity continuity.Options
	Log        *slog.Logger
}

// Log is one replica's handle on the log. It runs the replica's sequencer, and makes proofs.
type Log struct {
	Key *Key
	// Guard is for every transaction that needs the database to have lost nothing.
	Guard *continuity.Guard
	// Keyring authenticates the rows that replicas store.
	Keyring *Keyring

	sequencer  sequencer
	wake       chan struct{}
	lastError  atomic.Pointer[error]
	saved      int64 // the size of the checkpoint on disk
	saveFailed bool
}

// Open opens the database's log, or begins one if there is none. It fails if the log's private key
// is missing, or the data directory belongs to another database. The caller must next open the
// registry, which authenticates the rows of an older release, and then call Start.
func Open(ctx context.Context, config Config) (*Log, error) {
	keys, err := loadKeys(ctx, &config)
	if err != nil {
		return nil, err
	}
	key := keys[len(keys)-1]
	signer, err := key.signerIn(config.KeyFile)
	if err != nil {
		return nil, err
	}
	checkpoint, head, err := key.Saved(config.DataDir)
	if err != nil {
		return nil, err
	}
	guard, err := key.openGuard(&config, keys[:len(keys)-1])
	if err != nil {
		return nil, err
	}
	keyring := signer.keyring(config.Log)
	l := &Log{
		Key:       key,
		Guard:     guard,
		Keyring:   keyring,
		sequencer: newSequencer(&config, signer, keyring.Alarm),
		wake:      make(chan struct{}, 1),
		saved:     head.N,
	}
	l.sequencer.guard = guard
	l.sequencer.seen = head
	l.sequencer.seenNote = checkpoint
	return l, nil
}

// Start runs the first round. It fails unless it could compare the database with what the data directory remembers.
func (l *Log) Start(ctx context.Context) error {
	l.advance(ctx, roundTimeout)
	if err := cmp.Or(ctx.Err(), l.LastError()); l.sequencer.checked.Checkpoint == "" && !errors.Is(err, ErrFork) {
		return fmt.Errorf("comparing the database with this replica's last checkpoint: %w", err)
	}
	return nil
}

// PublicKey returns the log's raw public key, which must not be pinned for any deployer.
func (l *Log) PublicKey() api.PublicKey {
	return api.PublicKey(l.sequencer.signer.private.Public().(ed25519.PublicKey))
}

// LastError returns why this replica's last round failed, or nil.
func (l *Log) LastError() error {
	if err := l.lastError.Load(); err != nil {
		return *err
	}
	return nil
}

// Run takes turns with the other replicas at sequencing, until ctx ends.
func (l *Log) Run(ctx context.Context) {
	rounds := time.Tick(roundInterval)
	saves := time.Tick(saveInterval)
	sweeps := time.Tick(sweepInterval)
	for {
		select {
		case <-rounds:
			l.advance(ctx, roundTimeout)
		case <-l.wake:
			l.advance(ctx, roundTimeout)
		case <-saves:
			l.save()
			l.deleteOldMarkers(ctx)
		case <-sweeps:
			l.sequencer.horizon = 0
		case <-ctx.Done():
			l.advance(context.WithoutCancel(ctx), lastRoundTimeout)
			l.save()
			return
		}
	}
}

// requestRound asks Run to start a round without waiting for the interval.
func (l *Log) requestRound() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// advance runs one round and stores its error. It logs when rounds begin to fail and when they
// recover, but not each failure.
func (l *Log) advance(ctx context.Context, timeout time.Duration) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	more, err := l.sequencer.round(bounded)
	if more {
		l.requestRound()
	}
	switch before := l.LastError(); {
	case ctx.Err() != nil:
		return
	case continuity.IsStop(err):
		if before == nil || before.Error() != err.Error() {
			l.sequencer.Log.Error("this replica gives no verdicts", "error", err)
		}
	case errors.Is(err, ErrFork) && !errors.Is(before, ErrFork):
		l.sequencer.Log.Error("the log has stopped, though verdicts go on: run verifierd audit", "error", err)
	case err != nil && before == nil:
		l.sequencer.Log.Warn("the log could not be extended", "error", err)
	case err == nil && before != nil:
		l.sequencer.Log.Info("the log goes on")
	}
	l.lastError.Store(&err)
}

// Saved returns the last checkpoint that a replica saved in dir, or "" if none did.
func (k *Key) Saved(dir datadir.Dir) (checkpoint string, head tlog.Tree, err error) {
	text, err := dir.Read(k.checkpointFile())
	if errors.Is(err, fs.ErrNotExist) {
		return "", head, nil
	}
	if err == nil {
		head, err = k.Open(text + "\n")
	}
	if err != nil {
		return "", head, fmt.Errorf("reading %s: %w", dir.Path(k.checkpointFile()), err)
	}
	return text + "\n", head, nil
}

// save writes the commit markers and the newest checkpoint to the data directory.
func (l *Log) save() {
	s := &l.sequencer
	err := l.Guard.Save()
	if err == nil && s.seen.N > l.saved {
		err = s.DataDir.Write(l.Key.checkpointFile(), strings.TrimSpace(s.seenNote))
		if err == nil {
			l.saved = s.seen.N
		}
	}
	if err != nil && !l.saveFailed {
		s.Log.Warn("after a restart, this replica will not notice a database that was rolled back", "error", err)
	}
	l.saveFailed = err != nil
}

// deleteOldMarkers deletes the commit markers that are no longer needed. It logs nothing if the
// database does not answer, because the rounds report that.
func (l *Log) deleteOldMarkers(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, lastRoundTimeout)
	defer cancel()
	if err := l.Guard.DeleteOldMarkers(bounded, l.sequencer.Pool); err != nil && bounded.Err() == nil && l.LastError() == nil {
		l.sequencer.Log.Warn("could not delete old commit markers", "error", err)
	}
}
