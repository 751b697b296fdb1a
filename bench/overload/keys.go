package main

import (
	"fmt"
	"time"

	"github.com/verifierd/verifierd/bench/rig"
)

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
