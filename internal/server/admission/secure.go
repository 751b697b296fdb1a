package admission

import (
	"crypto/tls"
	"errors"
	"io"
)

// A secureConn does the handshake that net/http does only for a bare *tls.Conn.
type secureConn struct {
	*doorConn
	tls *tls.Conn
}

// ConnectionState is net/http's first call, on the connection's own goroutine.
func (c *secureConn) ConnectionState() tls.ConnectionState {
	c.allow(c.door.server.ReadHeaderTimeout)
	if err := c.tls.Handshake(); err != nil {
		if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
			_, _ = io.WriteString(plain.Conn, "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks TLS: use https://\n")
		}
		c.door.server.ErrorLog.Printf("the TLS handshake with %s failed: %v", c.RemoteAddr(), err)
		_ = c.Close()
	}
	return c.tls.ConnectionState()
}
