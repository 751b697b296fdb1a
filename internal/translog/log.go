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
	// roundInterval is how long a leaf usually waits at most.
	roundInterval = 250 * time.Millisecond
	// roundTimeout bounds the wait for a database that does not answer.
	roundTimeout = 10 * time.Second
	// lastRoundTimeout bounds what stopping waits for.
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

// Log is one replica's part in the log.
type Log struct {
	Key *Key
	// Guard is for every transaction that needs the database to have lost nothing.
	Guard *continuity.Guard
	// Keyring authenticates the rows that replicas store.
	Keyring *Keyring

	sequencer  sequencer
	wake       chan struct{}
	trouble    atomic.Pointer[error]
	saved      int64 // the size of the checkpoint on disk
	saveFailed bool
}

// Open begins the log if the database has none. It fails without the log's key.
// The caller must open the registry, which adopts the rows of an older release, and then call Start.
func Open(ctx context.Context, config Config) (*Log, error) {
	if err := checkDataDir(ctx, &config); err != nil {
		return nil, err
	}
	signer, err := loadSigner(ctx, &config)
	if err != nil {
		return nil, err
	}
	keyring := signer.keyring(config.Log)
	l := &Log{Key: signer.Key, Keyring: keyring, sequencer: newSequencer(&config, signer, keyring.Alarm), wake: make(chan struct{}, 1)}
	if l.sequencer.seenNote, l.sequencer.seen, err = l.Key.Saved(config.DataDir); err != nil {
		return nil, err
	}
	if l.Guard, err = l.Key.openGuard(ctx, &config); err != nil {
		return nil, err
	}
	l.sequencer.guard, l.saved = l.Guard, l.sequencer.seen.N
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

// PublicKey is the raw key, which no deployer may use.
func (l *Log) PublicKey() api.PublicKey {
	return api.PublicKey(l.sequencer.signer.private.Public().(ed25519.PublicKey))
}

// LastError returns why this replica's last round failed, or nil.
func (l *Log) LastError() error {
	if err := l.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// Run takes turns with the other replicas at sequencing, until ctx ends.
func (l *Log) Run(ctx context.Context) {
	rounds, saves, sweeps := time.Tick(roundInterval), time.Tick(saveInterval), time.Tick(sweepInterval)
	for {
		select {
		case <-rounds:
			l.advance(ctx, roundTimeout)
		case <-l.wake:
			l.advance(ctx, roundTimeout)
		case <-saves:
			l.save()
			l.tidy(ctx)
		case <-sweeps:
			l.sequencer.horizon = 0
		case <-ctx.Done():
			l.advance(context.WithoutCancel(ctx), lastRoundTimeout)
			l.save()
			return
		}
	}
}

// hurry asks for a round now.
func (l *Log) hurry() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// advance runs one round, and reports trouble when it starts and when it ends.
func (l *Log) advance(ctx context.Context, timeout time.Duration) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	more, err := l.sequencer.round(bounded)
	if more {
		l.hurry()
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
	l.trouble.Store(&err)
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

func (l *Log) save() {
	s := &l.sequencer
	err := l.Guard.Save()
	if err == nil && s.seen.N > l.saved {
		if err = s.DataDir.Write(l.Key.checkpointFile(), strings.TrimSpace(s.seenNote)); err == nil {
			l.saved = s.seen.N
		}
	}
	if err != nil && !l.saveFailed {
		s.Log.Warn("after a restart, this replica will not notice a database that was rolled back", "error", err)
	}
	l.saveFailed = err != nil
}

// tidy leaves a database that does not answer for the rounds to report.
func (l *Log) tidy(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, lastRoundTimeout)
	defer cancel()
	if err := l.Guard.DeleteOldMarkers(bounded, l.sequencer.Pool); err != nil && bounded.Err() == nil && l.LastError() == nil {
		l.sequencer.Log.Warn("could not delete old commit marks", "error", err)
	}
}
