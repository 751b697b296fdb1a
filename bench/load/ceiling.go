package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/verifierd/verifierd/bench/rig"
	"github.com/verifierd/verifierd/bench/workload"
)

// A load is bodies to post, each exactly once.
type load struct {
	path        string
	bodies      [][]byte
	connections int
	// want must occur in each answer as often as the body has lines, or the run fails.
	want  string
	lines int
}

const (
	accepted = `"accepted":true`
	rejected = `"accepted":false`
)

// A measurement adds up one or more runs of a load.
type measurement struct {
	verdicts  int
	elapsed   time.Duration
	latencies []time.Duration
	usage     rig.Usage
}

func (m *measurement) rate() float64 { return float64(m.verdicts) / m.elapsed.Seconds() }

func (m *measurement) percentile(p int) time.Duration {
	slices.Sort(m.latencies)
	return m.latencies[(len(m.latencies)-1)*p/100]
}

// drive writes HTTP/1.1 straight to the sockets, since the load shares its cores with what it measures.
func (m *measurement) drive(server *rig.Server, l load) {
	latencies := make([]time.Duration, len(l.bodies))
	var (
		next    atomic.Int64
		senders errgroup.Group
	)
	runtime.GC()
	before, start := server.Usage(), time.Now()
	for range l.connections {
		senders.Go(func() error { return l.send(server, &next, latencies) })
	}
	workload.Must(0, senders.Wait())
	m.elapsed += time.Since(start)
	after := server.Usage()
	m.usage.Server += after.Server - before.Server
	m.usage.PostgreSQL += after.PostgreSQL - before.PostgreSQL
	m.usage.Load += after.Load - before.Load
	m.verdicts += len(l.bodies) * l.lines
	m.latencies = append(m.latencies, latencies...)
}

func (l *load) send(server *rig.Server, next *atomic.Int64, latencies []time.Duration) error {
	host := strings.TrimPrefix(server.URL, "http://")
	conn, err := net.Dial("tcp", host)
	if err != nil {
		return err
	}
	defer conn.Close()
	head := "POST " + l.path + " HTTP/1.1\r\nHost: " + host + "\r\nAuthorization: Bearer " + server.Token + "\r\nContent-Length: %d\r\n\r\n"
	reader := bufio.NewReader(conn)
	var (
		request []byte
		answer  bytes.Buffer
	)
	for i := int(next.Add(1)) - 1; i < len(l.bodies); i = int(next.Add(1)) - 1 {
		request = append(fmt.Appendf(request[:0], head, len(l.bodies[i])), l.bodies[i]...)
		start := time.Now()
		if _, err := conn.Write(request); err != nil {
			return err
		}
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return err
		}
		answer.Reset()
		_, err = answer.ReadFrom(response.Body)
		latencies[i] = time.Since(start)
		if err := errors.Join(err, response.Body.Close()); err != nil {
			return err
		}
		if bytes.Count(answer.Bytes(), []byte(l.want)) != l.lines {
			return fmt.Errorf("wanted %s, but got %s: %.500s", l.want, response.Status, answer.Bytes())
		}
	}
	return nil
}

// A ceiling adds up runs of nothing but crypto/ed25519.Verify.
type ceiling struct {
	requests int
	elapsed  time.Duration
}

func (c *ceiling) rate() float64 { return float64(c.requests) / c.elapsed.Seconds() }

// run keeps this many cores checking the requests' signatures for a while.
func (c *ceiling) run(signatures [][]workload.Signature, cores int, duration time.Duration) {
	var (
		done     atomic.Int64
		checkers sync.WaitGroup
	)
	start := time.Now()
	for range cores {
		checkers.Go(func() {
			for time.Since(start) < duration {
				workload.Stdlib(signatures[int(done.Add(1))%len(signatures)])
			}
		})
	}
	checkers.Wait()
	c.requests, c.elapsed = c.requests+int(done.Load()), c.elapsed+time.Since(start)
}
