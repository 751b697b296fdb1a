package service

import (
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestCallersTakeTurnsAtACPUSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := newCPUSlots(1)
		finished := make(chan rune, 5)
		for _, caller := range "aaaab" {
			go slots.run(string(caller), func() {
				time.Sleep(time.Second)
				finished <- caller
			})
			synctest.Wait()
		}
		order := ""
		for range cap(finished) {
			order += string(<-finished)
		}
		synctest.Wait()
		if order != "aabaa" || slots.free != 1 || len(slots.waiters) != 0 || slots.waiting.Load() != 0 {
			t.Errorf("they ran in the order %s, and left %d slots free and the waiters %v", order, slots.free, slots.waiters)
		}
	})
}

func TestReadyConnectionsAreServedBetweenSteps(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	client := must.Get(net.Dial("tcp", listener.Addr().String()))
	server := must.Get(listener.Accept())
	t.Cleanup(func() { _, _, _ = listener.Close(), client.Close(), server.Close() })
	var served atomic.Int64
	go func() {
		for _, err := server.Read([]byte{0}); err == nil; _, err = server.Read([]byte{0}) {
			served.Add(1)
		}
	}()
	const steps = 200
	slots := newCPUSlots(1)
	for range steps {
		must.Get(client.Write([]byte{0}))
		slots.untilYield.Store(-1)
		slots.run("a", func() {})
	}
	if served.Load() < steps/2 {
		t.Errorf("the connection was read %d times in %d steps", served.Load(), steps)
	}
}
