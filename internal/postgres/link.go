package postgres

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// heartbeatInterval and linkTimeout together bound how long a replica
	// goes on waiting for a database host that has vanished.
	heartbeatInterval = 250 * time.Millisecond
	linkTimeout       = 3 * time.Second
)

// A Link tracks all of a replica's connections to one database, and closes them if its host
// vanishes.
//
// A host that vanishes closes no socket. Each pool would find that out one connection at a time,
// after its longest timeout, even if the database had long been back. A shorter timeout would fail
// queries that are merely slow, so a heartbeat tells the two cases apart.
type Link struct {
	url     string
	log     *slog.Logger
	opened  time.Time
	sockets sync.Map // its keys are the open *socket values
}

// NewLink returns a link with no connections yet.
func NewLink(url string, log *slog.Logger) *Link {
	return &Link{url: strings.TrimSpace(url), log: log, opened: time.Now()}
}

// Connect opens a pool as ConnectWritable does, and lets Watch close its connections.
func (l *Link) Connect(ctx context.Context, maxConns int32) (*pgxpool.Pool, error) {
	config, err := l.config(maxConns)
	if err != nil {
		return nil, err
	}
	return openPool(ctx, config)
}

func (l *Link) config(maxConns int32) (*pgxpool.Config, error) {
	config, err := poolConfig(l.url, maxConns)
	if err != nil {
		return nil, err
	}
	requireWritable(config)
	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		// Give up early and dial again, because the kernel's own retries grow further and further
		// apart.
		ctx, cancel := context.WithTimeout(ctx, linkTimeout)
		defer cancel()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		s := &socket{Conn: conn, link: l}
		l.sockets.Store(s, nil)
		return s, nil
	}
	return config, nil
}

// Watch pings the database until ctx ends. When a ping gets no answer within linkTimeout, it
// closes every connection that has been silent for half that time.
func (l *Link) Watch(ctx context.Context) {
	config, err := l.config(0)
	if err != nil {
		return // Connect reports it
	}
	var heartbeat *pgconn.PgConn
	for beats := time.Tick(heartbeatInterval); ctx.Err() == nil; {
		start := time.Since(l.opened)
		// The alarm also closes the heartbeat's own socket, which ends the wait below. The half
		// timeout catches a connection whose last answer came just after this ping began.
		alarm := time.AfterFunc(linkTimeout, func() { l.closeSilentSince(start + linkTimeout/2) })
		if heartbeat == nil {
			heartbeat, err = pgconn.ConnectConfig(ctx, &config.ConnConfig.Config)
		} else {
			err = heartbeat.Ping(ctx)
			if err != nil {
				_ = heartbeat.Close(ctx)
				heartbeat = nil
			}
		}
		// Even a refusal shows that the server is there.
		_, refused := errors.AsType[*pgconn.PgError](err)
		if err == nil || refused || errors.Is(err, errReadOnly) || ctx.Err() != nil {
			alarm.Stop()
		}
		select {
		case <-beats:
		case <-ctx.Done():
		}
	}
	if heartbeat != nil {
		_ = heartbeat.Close(ctx)
	}
}

func (l *Link) closeSilentSince(since time.Duration) {
	closed := 0
	for key := range l.sockets.Range {
		if s := key.(*socket); time.Duration(s.heard.Load()) < since {
			_ = s.Close()
			closed++
		}
	}
	if closed > 0 {
		l.log.Warn("the database did not answer: dropped the silent connections to it", "connections", closed)
	}
}

// A socket is a connection that records when it last received anything.
type socket struct {
	net.Conn
	link  *Link
	heard atomic.Int64 // when bytes last arrived, counted from link.opened
}

func (s *socket) Read(buf []byte) (int, error) {
	n, err := s.Conn.Read(buf)
	if n > 0 {
		s.heard.Store(int64(time.Since(s.link.opened)))
	}
	return n, err
}

func (s *socket) Close() error {
	s.link.sockets.Delete(s)
	return s.Conn.Close()
}
