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

// Listener bounds the open connections, and cuts off peers that do not read.
//
// At the bound it closes the connection that has gone longest without an
// admitted request, so that nobody can keep others out by holding connections.
type Listener struct {
	net.Listener
	// MaxConnections should be well above the requests that the gate admits.
	MaxConnections int
	// Patience is how long a peer may take to read each Stride bytes.
	Patience time.Duration

	clock atomic.Int64 // counts up, to order the moments at which connections fell idle
	mu    sync.Mutex
	open  map[*conn]struct{}
}

type conn struct {
	net.Conn
	listener  *Listener
	idleSince atomic.Int64
}

const busy = math.MaxInt64

type connKey struct{}

// ConnContext is for http.Server. It lets the gate mark a connection as busy.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	if wrapper, ok := c.(interface{ NetConn() net.Conn }); ok { // the door, or TLS
		return ConnContext(ctx, wrapper.NetConn())
	}
	return context.WithValue(ctx, connKey{}, c)
}

// Accept returns the next connection for which there is room.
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

// add returns the connection to close, if there is now one too many.
func (l *Listener) add(c *conn) (idlest *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = map[*conn]struct{}{}
	}
	if l.open[c] = struct{}{}; len(l.open) <= l.MaxConnections {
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
	for stride := range slices.Chunk(data, Stride) {
		if err := c.SetWriteDeadline(time.Now().Add(c.listener.Patience)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(stride)
		if written += n; err != nil {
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
