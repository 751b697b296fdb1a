package translog

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/datadir"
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
	Log     *slog.Logger
}

// Log is one replica's part in the log.
type Log struct {
	Key *Key

	sequencer  sequencer
	wake       chan struct{}
	trouble    atomic.Pointer[error]
	saved      int64 // the size of the checkpoint on disk
	saveFailed bool
}

// Open begins the log if the database has none. It fails without the log's key.
func Open(ctx context.Context, config Config) (*Log, error) {
	signer, err := loadSigner(ctx, &config)
	if err != nil {
		return nil, err
	}
	l := &Log{Key: signer.Key, sequencer: sequencer{Config: &config, signer: signer}, wake: make(chan struct{}, 1)}
	if l.sequencer.seenNote, l.sequencer.seen, err = l.Key.Saved(config.DataDir); err != nil {
		return nil, err
	}
	if l.sequencer.ended, err = l.Key.recallEnded(ctx, &config); err != nil {
		return nil, err
	}
	l.saved = l.sequencer.seen.N
	l.advance(ctx, roundTimeout)
	return l, nil
}

// PublicKey is the raw key, which no deployer may use.
func (l *Log) PublicKey() api.PublicKey {
	return api.PublicKey(l.sequencer.signer.private.Public().(ed25519.PublicKey))
}

// Trouble returns why this replica's last round failed, or nil.
func (l *Log) Trouble() error {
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
	switch before := l.Trouble(); {
	case ctx.Err() != nil:
		return
	case errors.Is(err, ErrFork) && !errors.Is(before, ErrFork):
		l.sequencer.Log.Error("the log has stopped, though verdicts go on: run verifierd audit", "error", err)
	case err != nil && before == nil:
		l.sequencer.Log.Warn("the log could not be extended", "error", err)
	case err == nil && before != nil:
		l.sequencer.Log.Info("the log goes on")
	}
	l.trouble.Store(&err)
}

func (k *Key) checkpointFile() string {
	return datadir.CheckpointPrefix + url.PathEscape(strings.TrimPrefix(k.Name(), originPrefix))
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
	if s.seen.N <= l.saved {
		return
	}
	err := s.DataDir.Write(l.Key.checkpointFile(), strings.TrimSpace(s.seenNote))
	if err != nil && !l.saveFailed {
		s.Log.Warn("after a restart, this replica will not notice a log that was rolled back", "error", err)
	}
	l.saved, l.saveFailed = s.seen.N, err != nil
}
