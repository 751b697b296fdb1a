package admission

import (
	"context"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Listener limits the number of open connections, and disconnects peers that do not read
// their responses.
//
// At the limit, it closes the connection that has gone longest without an admitted
// request, so that nobody can keep others out by holding connections open.
type Listener struct {
	net.Listener
	// MaxConnections should be well above the number of requests that the gate admits.
	MaxConnections int
	// WriteTimeout is how long a peer may take to read each ProgressChunk bytes.
	WriteTimeout time.Duration

	clock atomic.Int64 // a counter that orders the moments at which connections became idle
	mu    sync.Mutex
	open  map[*conn]struct{}
}

type conn struct {
	net.Conn
	listener  *Listener
	idleSince atomic.Int64
}

// busy is the idleSince of a connection whose request has been admitted.
const busy = math.MaxInt64

type connKey struct{}

// ConnContext must be the ConnContext of the http.Server that serves a Listener. It lets
// the gate mark a request's connection as busy.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	if wrapper, ok := c.(interface{ NetConn() net.Conn }); ok { // a TLS connection
		return ConnContext(ctx, wrapper.NetConn())
	}
	return context.WithValue(ctx, connKey{}, c)
}

// Accept returns the next connection. If the limit has been reached and every other
// connection is busy, it closes the new one and waits for another.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: accepted, listener: l}
		c.markIdle()
		excess := l.add(c)
		if excess != nil {
			_ = excess.Close()
		}
		if excess != c {
			return c, nil
		}
	}
}

// add records a new connection. If that exceeds the limit, it returns the connection to
// close.
func (l *Listener) add(c *conn) (idlest *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = map[*conn]struct{}{}
	}
	l.open[c] = struct{}{}
	if len(l.open) <= l.MaxConnections {
		return nil
	}
	idlest = c
	for other := range l.open {
		if other.idleSince.Load() < idlest.idleSince.Load() {
			idlest = other
		}
	}
	return idlest
}

// Open returns the number of connections.
func (l *Listener) Open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.open)
}

func (c *conn) markIdle() { c.idleSince.Store(c.listener.clock.Add(1)) }

func (c *conn) Write(data []byte) (written int, err error) {
	for chunk := range slices.Chunk(data, ProgressChunk) {
		if err := c.SetWriteDeadline(time.Now().Add(c.listener.WriteTimeout)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// CloseWrite lets net/http deliver an answer to a peer that is still sending.
func (c *conn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

func (c *conn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.open, c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}
