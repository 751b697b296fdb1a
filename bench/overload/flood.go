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
)

// busyConnections is what one caller may use without ever being shed.
const busyConnections = 256

func (b *bench) flood() {
	var peak float64
	for _, connections := range []int{64, busyConnections} {
		m := drive(b.server, b.load(standard, b.requests, connections))
		fmt.Printf("%d connections, none shed: %.0f a second, %s\n", connections, m.Rate(), spread(m.Answered))
		peak = max(peak, m.Rate())
	}
	b.floodWith("ten times the connections, which obey Retry-After", peak, time.Second)
	b.floodWith("the same, ignoring it and trying to offer ten times the peak", peak, time.Duration(float64(8*busyConnections*time.Second)/(10*peak)))
	fmt.Printf("the server's peak memory: %d MiB\n", b.server.PeakMiB())
}

func (b *bench) floodWith(name string, peak float64, retry time.Duration) {
	greedy := b.load(standard, b.requests, 10*busyConnections)
	greedy.Retry = retry
	quiet, quietShed, doomed := b.enrol("quiet"), 0, b.server.Pin(100)
	stopQuiet := repeat(50*time.Millisecond, func() {
		chain, output := b.deployers.Chain(standard)
		call := client.Call{Method: "POST", Path: "/verify", Body: api.Request{Bundle: chain.Bundle(), Output: &output}}
		if _, err := client.Do[api.Verdict](context.Background(), quiet, call); err != nil {
			quietShed++
		}
	})
	stopRevoking := repeat(300*time.Millisecond, func() {
		b.revoke(doomed[0].KeyID().String())
		doomed = append(doomed[1:], doomed[0])
	})
	m := drive(b.server, greedy)
	quietCalls, revocations := stopQuiet(), stopRevoking()

	offered := float64(len(m.Answered)+len(m.Shed)) / m.Elapsed.Seconds()
	fmt.Printf("%s\n  offered %.1f× the peak; goodput %.0f a second, %.0f%% of the peak\n", name, offered/peak, m.Rate(), 100*m.Rate()/peak)
	fmt.Printf("  CPU: server %s, PostgreSQL %s, load %s\n", m.Usage.Server, m.Usage.PostgreSQL, m.Usage.Load)
	fmt.Printf("  %d verdicts: %s\n  %d 503s: %s\n", len(m.Answered), spread(m.Answered), len(m.Shed), spread(m.Shed))
	fmt.Printf("  %d revocations: %s\n", len(revocations), spread(revocations))
	fmt.Printf("  a quiet caller: %d of %d accepted, %s\n", len(quietCalls)-quietShed, len(quietCalls), spread(quietCalls))
}

func (b *bench) revoke(keyID string) {
	workload.Must(0, b.server.Call("POST", "/admin/keys/"+keyID+"/revoke", api.RevokeKey{Reason: "benchmark"}, io.Discard))
}

func (b *bench) newToken(name string) string {
	var (
		answer bytes.Buffer
		token  api.NewToken
	)
	workload.Must(0, b.server.Call("POST", "/admin/tokens", api.CreateToken{Name: name, Role: api.RoleConsumer}, &answer))
	workload.Must(0, json.Unmarshal(answer.Bytes(), &token))
	return token.Secret
}

// enrol returns a new consumer, which does not retry.
func (b *bench) enrol(name string) *client.Client {
	return workload.Must(client.New(b.server.URL, b.newToken(name), client.WithAttempts(1)))
}

func (b *bench) manyKeys(count int) {
	measure := func(keys int) *rig.Measurement {
		var changes rig.Timings
		for _, signer := range b.server.Pin(20) {
			changes = append(changes, timed(func() { b.revoke(signer.KeyID().String()) }))
		}
		m := drive(b.server, b.load(standard, b.requests, 64))
		fmt.Printf("%d pinned keys, 20 in use: %.0f a second; a revocation %s; peak memory %d MiB\n", keys, m.Rate(), spread(changes), b.server.PeakMiB())
		fmt.Printf("  CPU: server %s, PostgreSQL %s\n", m.Usage.Server, m.Usage.PostgreSQL)
		return m
	}
	few := measure(20)
	b.server.Pin(count)
	time.Sleep(2 * time.Second) // for the log to take in the events
	fmt.Printf("  %.0f%% of the rate with 20\n", 100*measure(count).Rate()/few.Rate())
}
