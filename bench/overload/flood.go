package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

const (
	// busyConnections is how many connections one caller can use without ever being shed.
	busyConnections = 256
	// floodConnections is just under the number of connections that a replica keeps open.
	floodConnections = 4000
	floodRamp        = 2 * time.Second
)

// A flood is one way of overloading the server, with the measurements taken under it.
type flood struct {
	name string
	send func(m *rig.Measurement, load rig.Load, peak float64)

	rig.Measurement
	revocations, quietCalls rig.Timings
	quietFailures           int
}

// flood measures the peak rate, and then three floods. The server and the load must run on
// separate cores, because sending ten times the peak takes most of a core. Each round runs
// the peak and every flood, so that drift in the machine's speed affects them all alike.
func (b *bench) flood(shape workload.Shape, rounds int, length time.Duration) {
	openLoop := func(m *rig.Measurement, load rig.Load, peak float64) {
		load.Connections = floodConnections
		m.Offer(b.server, rig.Offer{Load: load, Body: func() []byte { return b.deployers.Request(shape) }, PerSecond: 10 * peak, Ramp: floodRamp, Length: length})
	}
	retrying := func(pause time.Duration) func(*rig.Measurement, rig.Load, float64) {
		return func(m *rig.Measurement, load rig.Load, _ float64) {
			load.Retry = pause
			load.Until = time.Now().Add(2 * (floodRamp + length)) // a flood may starve itself
			m.Drive(b.server, load)
		}
	}
	floods := []*flood{
		{name: "an open-loop load at ten times the peak rate", send: openLoop},
		{name: "ten times the connections, which obey Retry-After", send: retrying(time.Second)},
		{name: "ten times the connections, which retry at once", send: retrying(time.Nanosecond)},
	}
	quiet := b.enrol("quiet")
	// Every run is about as long, so that each pays its share of indexing and checkpoints.
	count := int(drive(b.server, b.load(shape, b.requests/shape.Receipts, busyConnections)).Rate() * (floodRamp + length).Seconds())
	var few, many rig.Measurement
	peak := func() float64 { return max(few.Rate(), many.Rate()) }
	for range rounds {
		few.Drive(b.server, b.load(shape, count, 64))
		many.Drive(b.server, b.load(shape, count, busyConnections))
		for _, f := range floods {
			load := b.load(shape, count+floodConnections, 10*busyConnections)
			stop := b.probeDuring(f, quiet)
			f.send(&f.Measurement, load, peak())
			stop()
		}
	}
	fmt.Printf("the peak for %d receipts: %.0f a second on 64 connections, and %.0f on %d\n", shape.Receipts, few.Rate(), many.Rate(), busyConnections)
	for _, f := range floods {
		f.report(peak())
	}
	fmt.Printf("the server's peak memory: %d MiB\n", b.server.PeakMiB())
}

// probeDuring times revocations and a second consumer's requests, until stop is called.
func (b *bench) probeDuring(f *flood, quiet *client.Client) (stop func()) {
	toRevoke := b.server.Pin(1000)
	stopQuiet := repeat(200*time.Millisecond, func() {
		chain, output := b.deployers.Chain(standard)
		call := client.Call{Method: "POST", Path: "/verify", Body: api.Request{Bundle: chain.Bundle(), Output: &output}}
		if verdict, err := client.Do[api.Verdict](context.Background(), quiet, call); err != nil || !verdict.Accepted {
			f.quietFailures++
		}
	})
	stopRevoking := repeat(500*time.Millisecond, func() {
		b.revoke(toRevoke[0].KeyID().String())
		toRevoke = toRevoke[1:]
	})
	return func() {
		f.quietCalls = append(f.quietCalls, stopQuiet()...)
		f.revocations = append(f.revocations, stopRevoking()...)
	}
}

func (f *flood) report(peak float64) {
	answers := float64(len(f.Answered)+len(f.Shed)) / f.Elapsed.Seconds()
	fmt.Printf("%s\n  answered %.1f× the peak; goodput %.0f a second, %.0f%% of the peak\n", f.name, answers/peak, f.Rate(), 100*f.Rate()/peak)
	fmt.Printf("  CPU in %s: server %s, PostgreSQL %s, load %s\n", f.Elapsed.Round(time.Second), f.Usage.Server, f.Usage.PostgreSQL, f.Usage.Load)
	fmt.Printf("  %d verdicts: %s\n  %d 503s: %s\n", len(f.Answered), spread(f.Answered), len(f.Shed), spread(f.Shed))
	fmt.Printf("  %d revocations: %s\n", len(f.revocations), spread(f.revocations))
	fmt.Printf("  a quiet caller: %d of %d accepted, %s\n", len(f.quietCalls)-f.quietFailures, len(f.quietCalls), spread(f.quietCalls))
}

func (b *bench) revoke(keyID string) {
	must.Do(b.server.Call("POST", "/admin/keys/"+keyID+"/revoke", api.RevokeKey{Reason: "benchmark"}, io.Discard))
}

func (b *bench) newToken(name string) string {
	var (
		answer bytes.Buffer
		token  api.NewToken
	)
	must.Do(b.server.Call("POST", "/admin/tokens", api.CreateToken{Name: name, Role: api.RoleConsumer}, &answer))
	must.Do(json.Unmarshal(answer.Bytes(), &token))
	return token.Secret
}

// enrol returns a client for a new consumer. The client does not retry.
func (b *bench) enrol(name string) *client.Client {
	return must.Get(client.New(b.server.URL, b.newToken(name), client.WithAttempts(1)))
}
