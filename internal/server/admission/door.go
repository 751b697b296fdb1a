package admission

import (
	"bufio"
	"crypto/tls"
	"math"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// SkippedBody is the largest body of a shed request after which its connection stays open. It is net/http's own limit.
	SkippedBody = 256 << 10
	// doorBuffer takes a usual request in one read.
	doorBuffer = 8 << 10
)

// A Door refuses requests before net/http reads them, which takes a fraction
// of the work that a handler's refusal does. It lets nothing in by itself: what
// it passes on, byte for byte, still meets the gate.
type Door struct {
	net.Listener
	server  *http.Server
	refusal func(Head) []byte
}

// NewDoor returns the listener for server to serve, and sets its ConnState.
// refusal returns a whole response, or nil to pass the request on.
func NewDoor(listener net.Listener, server *http.Server, refusal func(Head) []byte) *Door {
	server.ConnState = func(c net.Conn, state http.ConnState) {
		if state == http.StateIdle {
			c.(interface{ answered() }).answered()
		}
	}
	return &Door{listener, server, refusal}
}

// Accept returns the next connection.
func (d *Door) Accept() (net.Conn, error) {
	accepted, err := d.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &doorConn{Conn: accepted, door: d, in: bufio.NewReaderSize(accepted, doorBuffer)}
	if secured, ok := accepted.(*tls.Conn); ok {
		return &secureConn{c, secured}, nil
	}
	return c, nil
}

type doorConn struct {
	net.Conn
	door *Door
	in   *bufio.Reader
	// left is how much of the current request net/http has yet to read.
	left int64
	// unanswered counts the requests that were passed on. A refusal must not overtake their answers.
	unanswered atomic.Int32
}

func (c *doorConn) answered() { c.unanswered.Add(-1) }

func (c *doorConn) Read(into []byte) (int, error) {
	for c.left == 0 {
		if err := c.screenNext(); err != nil {
			return 0, err
		}
	}
	n, err := c.in.Read(into[:min(int64(len(into)), c.left)])
	c.left -= int64(n)
	return n, err
}

// screenNext waits for a request, and either refuses it or sets left.
func (c *doorConn) screenNext() error {
	if _, err := c.in.Peek(1); err != nil {
		return err
	}
	arrived, _ := c.in.Peek(c.in.Buffered())
	head, plain := readHead(arrived)
	if !plain {
		c.left = math.MaxInt64 // only net/http knows where later requests start, so it gets them all
		return nil
	}
	size := int64(head.size) + head.BodyBytes
	if c.unanswered.Load() == 0 && head.BodyBytes <= SkippedBody {
		if response := c.door.refusal(head); response != nil {
			return c.refuse(int(size), response)
		}
	}
	c.left = size
	c.unanswered.Add(1)
	return nil
}

// refuse skips the request first, since some clients read only once they have sent.
func (c *doorConn) refuse(size int, response []byte) error {
	if size > c.in.Buffered() {
		c.allow(c.door.server.ReadTimeout)
	}
	_, err := c.in.Discard(size)
	if err == nil {
		_, err = c.Write(response)
	}
	if err != nil {
		c.in.Reset(c.Conn)
		_ = c.Close() // the rest of the body must never pass for a request
	}
	c.allow(c.door.server.IdleTimeout)
	return err
}

func (c *doorConn) allow(timeout time.Duration) {
	_ = c.SetReadDeadline(time.Now().Add(timeout)) // if the connection is gone, so says the next read
}

// CloseWrite lets net/http deliver an answer to a peer that is still sending.
func (c *doorConn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// NetConn returns the connection behind the door.
func (c *doorConn) NetConn() net.Conn { return c.Conn }
