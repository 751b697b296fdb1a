package admission

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// Requests acquire their amounts whole or in steps, and some give up a part on the way.
func TestABudgetIsNeverOverdrawnAndNeverDeadlocks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const capacity = 100
		type request struct {
			caller string
			// held includes the step that waiter is waiting for.
			held, most int64
			waiter     *waiter
		}
		b := newBudget(capacity, 2*capacity)
		var requests []*request
		isRunning := func(r *request) bool {
			return r.waiter == nil || !slices.Contains(b.accounts[r.caller].waiters, r.waiter)
		}
		step := func(r *request, amount int64) (refused bool) {
			_, waiter, taken := b.takeOrQueue(r.caller, claim{held: r.held, step: amount, rest: r.most - r.held})
			if !taken && waiter == nil {
				return true
			}
			r.waiter = waiter
			r.held += amount
			return false
		}
		// advance takes the request's next step, or ends the request if it has all it needs.
		advance := func(r *request) {
			if r.held < r.most && !step(r, rapid.Int64Range(1, r.most-r.held).Draw(t, "step")) {
				return
			}
			b.give(r.caller, r.held)
			requests = slices.DeleteFunc(requests, func(other *request) bool { return other == r })
		}
		drawRunning := func(t *rapid.T) *request {
			running := slices.DeleteFunc(slices.Clone(requests), func(r *request) bool { return !isRunning(r) })
			if len(running) == 0 {
				t.Skip("there is no request")
			}
			return running[rapid.IntRange(0, len(running)-1).Draw(t, "request")]
		}
		check := func(t *rapid.T) {
			var held int64
			for _, r := range requests {
				held += r.held
				if !isRunning(r) {
					held -= r.waiter.step
				}
			}
			if held != b.used || held > capacity {
				t.Fatalf("%d is held, and %d counted", held, b.used)
			}
			for caller, a := range b.accounts {
				if a.held > capacity/2 || b.nextWaiter(a) >= 0 {
					t.Fatalf("%s has %+v", caller, a)
				}
			}
			if len(requests) > 0 && !slices.ContainsFunc(requests, isRunning) {
				t.Fatalf("all %d requests wait for each other", len(requests))
			}
		}
		start := func(t *rapid.T) {
			r := &request{caller: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "caller"), most: rapid.Int64Range(1, capacity/2).Draw(t, "most")}
			requests = append(requests, r)
			advance(r)
		}
		t.Repeat(map[string]func(*rapid.T){
			"start":   start,
			"advance": func(t *rapid.T) { advance(drawRunning(t)) },
			"trim": func(t *rapid.T) {
				r := drawRunning(t)
				spare := rapid.Int64Range(0, r.held).Draw(t, "spare")
				b.give(r.caller, spare)
				r.held -= spare
				r.waiter = nil
			},
			"": check,
		})
		for len(requests) > 0 {
			advance(drawRunning(t))
			check(t)
		}
		if len(b.accounts)+len(b.waiting) > 0 {
			t.Fatalf("left over: %v", b.accounts)
		}
	})
}

func TestAWaitEndsWithRoomOrInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(10, 10)
		four := claim{step: 4, rest: 4}
		b.take(t.Context(), "a", four, 0)
		if b.take(t.Context(), "a", four, time.Second) {
			t.Fatal("one caller got more than half")
		}
		time.AfterFunc(time.Second, func() { b.give("a", 4) })
		if !b.take(t.Context(), "a", four, time.Minute) || b.used != 4 {
			t.Fatalf("a waiter was not served: %d in use", b.used)
		}
	})
}

// dialer returns a function that opens a connection, and gives both of its ends.
func dialer(t *testing.T, l *Listener) func() (client, server net.Conn) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	var err error
	l.Listener, err = net.Listen("tcp", "127.0.0.1:0")
	check(err)
	t.Cleanup(func() { _ = l.Close() })
	return func() (client, server net.Conn) {
		client, err = net.Dial("tcp", l.Addr().String())
		check(err)
		server, err = l.Accept()
		check(err)
		t.Cleanup(func() { _, _ = client.Close(), server.Close() })
		return client, server
	}
}

func TestANewConnectionDisplacesTheIdlest(t *testing.T) {
	l := &Listener{MaxConnections: 3, WriteTimeout: time.Hour}
	dial := dialer(t, l)
	_, working := dial()
	if _, err := New(Limits{}).Enter(ConnContext(context.Background(), working), "a", Submit); err != nil {
		t.Fatal(err)
	}
	idlest, _ := dial()
	_, idle := dial()
	_, newest := dial()
	if _, err := idlest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || l.Open() != 3 {
		t.Errorf("the idlest connection read %v, and %d are open", err, l.Open())
	}
	for _, kept := range []net.Conn{working, idle, newest} {
		if _, err := kept.Write([]byte("x")); err != nil {
			t.Error(err)
		}
	}
}

func TestAPeerThatDoesNotReadIsCutOff(t *testing.T) {
	_, server := dialer(t, &Listener{MaxConnections: 1, WriteTimeout: 50 * time.Millisecond})()
	if _, err := server.Write(make([]byte, 64<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
