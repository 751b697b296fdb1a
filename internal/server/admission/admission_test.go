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

func TestABudgetIsNeverOverdrawnAndLeavesNobodyWaitingWhoFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const capacity = 100
		type claim struct {
			caller string
			amount int64
			waiter *waiter
		}
		b := newBudget(capacity, 2*capacity)
		var claims []claim
		holds := func(c claim) bool { return c.waiter == nil || !slices.Contains(b.accounts[c.caller].waiters, c.waiter) }
		giveOne := func(from int) {
			at := from + slices.IndexFunc(claims[from:], holds)
			if at >= from {
				b.give(claims[at].caller, claims[at].amount)
				claims = slices.Delete(claims, at, at+1)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				c := claim{caller: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "caller"), amount: rapid.Int64Range(1, capacity/2).Draw(t, "amount")}
				var taken bool
				if _, c.waiter, taken = b.takeOrQueue(c.caller, c.amount); taken || c.waiter != nil {
					claims = append(claims, c)
				}
			},
			"give": func(t *rapid.T) { giveOne(rapid.IntRange(0, len(claims)).Draw(t, "from")) },
			"": func(t *rapid.T) {
				var held int64
				for _, c := range claims {
					if holds(c) {
						held += c.amount
					}
				}
				if held != b.used || held > capacity {
					t.Fatalf("%d is held, and %d counted", held, b.used)
				}
				for caller, a := range b.accounts {
					if a.held > capacity/2 || a.wanted > b.backlog || len(a.waiters) > 0 && b.fits(a, a.waiters[0].amount) {
						t.Fatalf("%s has %+v", caller, a)
					}
				}
			},
		})
		for range len(claims) {
			giveOne(0)
		}
		if len(claims)+len(b.accounts)+len(b.waiting) > 0 {
			t.Fatalf("left over: %v, %v", claims, b.accounts)
		}
	})
}

func TestAWaitEndsWithRoomOrInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(10, 10)
		b.take(t.Context(), "a", 4, 0)
		if b.take(t.Context(), "a", 4, time.Second) {
			t.Fatal("one caller got more than half")
		}
		time.AfterFunc(time.Second, func() { b.give("a", 4) })
		if !b.take(t.Context(), "a", 4, time.Minute) || b.used != 4 {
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
