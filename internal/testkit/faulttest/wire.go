package faulttest

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// Wire is a network path that can fail in several ways.
type Wire struct {
	Address string

	t     testing.TB
	proxy *toxiproxy.Proxy

	stalled       sync.RWMutex
	era           atomic.Int64 // odd while the far end is gone
	losingCommits atomic.Bool
	lostCommits   atomic.Int64
}

// NewWire returns a path to an address.
func NewWire(t testing.TB, to string) *Wire {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	w := &Wire{t: t, proxy: toxiproxy.NewProxy(server, "wire", "127.0.0.1:0", to)}
	for _, stream := range []string{"upstream", "downstream"} {
		added, err := w.proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": "wire", "stream": %q}`, stream)))
		must(t, err)
		*added.Toxic.(*wireToxic) = wireToxic{w, stream == "downstream"}
	}
	must(t, w.proxy.Start())
	t.Cleanup(w.proxy.Stop)
	w.Address = w.proxy.Listen
	return w
}

// Cut closes every connection, and refuses new ones until repair is called.
func (w *Wire) Cut() (repair func()) {
	w.proxy.Stop()
	return func() { must(w.t, w.proxy.Start()) }
}

// Redirect closes every connection, and leads new ones to another address.
func (w *Wire) Redirect(to string) {
	must(w.t, w.proxy.Update(&toxiproxy.Proxy{Listen: w.Address, Upstream: to, Enabled: true}))
}

// Stall holds all bytes back, and delivers them once repair is called.
func (w *Wire) Stall() (repair func()) {
	w.stalled.Lock()
	return w.stalled.Unlock
}

// Vanish is a host that loses power, or a firewall that forgets: connections
// stay open at both ends, but never carry a byte again. Only those that are
// made after repair is called work.
func (w *Wire) Vanish() (repair func()) {
	w.era.Add(1)
	return func() { w.era.Add(1) }
}

// LoseCommits closes each connection in place of delivering PostgreSQL's word
// that a commit has landed. repair returns how often that happened.
func (w *Wire) LoseCommits() (repair func() int64) {
	w.losingCommits.Store(true)
	return func() int64 {
		w.losingCommits.Store(false)
		return w.lostCommits.Swap(0)
	}
}

// commitComplete is the message CommandComplete with the tag COMMIT.
var commitComplete = []byte("C\x00\x00\x00\x0bCOMMIT\x00")

// wireToxic stays in place for good. Removing one of toxiproxy's own timeouts
// closes the connection, which would tell both ends what they must find out.
type wireToxic struct {
	*Wire
	fromServer bool
}

func init() { toxics.Register("wire", new(wireToxic)) }

// Pipe carries one direction of one connection.
func (w *wireToxic) Pipe(stub *toxics.ToxicStub) {
	born := w.era.Load()
	alive := func() bool {
		w.stalled.RLock()
		defer w.stalled.RUnlock()
		return born%2 == 0 && born == w.era.Load()
	}
	for chunk := range stub.Input {
		switch {
		case !alive() || stub.Closed():
		case w.fromServer && w.losingCommits.Load() && bytes.Contains(chunk.Data, commitComplete):
			w.lostCommits.Add(1)
			stub.Close()
		default:
			stub.Output <- chunk
		}
	}
	if alive() {
		stub.Close()
	}
}
