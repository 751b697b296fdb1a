package service

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// These bound how much computing may pass before goroutines that wait for the network get to run.
	minYieldInterval = 2 * time.Millisecond
	maxYieldInterval = 16 * time.Millisecond
	// contentionThreshold is the number of waiting steps that keeps every core busy for a whole commit.
	contentionThreshold = 32
)

// cpuSlots limits how many CPU-bound steps run at once, and serves waiting callers in
// round-robin order. Without it, a commit or a revocation would wait in Go's run queue behind
// every request that has arrived.
type cpuSlots struct {
	waiting    atomic.Int64 // steps that wait for a slot
	untilYield atomic.Int64 // nanoseconds of computing left before the next yieldToNetwork
	computed   atomic.Int64 // nanoseconds of computing in all

	mu      sync.Mutex
	free    int
	turns   []string                   // callers with waiting steps, the next to be served first
	waiters map[string][]chan struct{} // each caller's waiting steps, oldest first
}

func newCPUSlots(count int) *cpuSlots {
	return &cpuSlots{free: count, waiters: map[string][]chan struct{}{}}
}

// contended reports whether so many steps are waiting that the CPU limits throughput.
func (c *cpuSlots) contended() bool { return c.waiting.Load() >= contentionThreshold }

// run calls compute, which must not block, once it is the caller's turn. There is no timeout,
// because admission control has already bounded the work ahead of it.
func (c *cpuSlots) run(caller string, compute func()) {
	c.acquire(caller)
	defer c.release()
	c.yieldIfDue()
	start := time.Now()
	compute()
	took := int64(time.Since(start))
	c.untilYield.Add(-took)
	c.computed.Add(took)
}

// ComputeTime returns the total time that requests have spent in the CPU slots.
func (s *Service) ComputeTime() time.Duration { return time.Duration(s.cpu.computed.Load()) }

// yieldIfDue lets ready connections run, and then gives computing as long as they took.
// Under a flood they are mostly requests to refuse, which would otherwise get all of the CPU.
func (c *cpuSlots) yieldIfDue() {
	left := c.untilYield.Load()
	if left >= 0 || !c.untilYield.CompareAndSwap(left, int64(minYieldInterval)) {
		return
	}
	start := time.Now()
	yieldToNetwork()
	c.untilYield.Store(int64(min(max(time.Since(start), minYieldInterval), maxYieldInterval)))
}

func (c *cpuSlots) acquire(caller string) {
	c.mu.Lock()
	if c.free > 0 {
		c.free--
		c.mu.Unlock()
		return
	}
	if len(c.waiters[caller]) == 0 {
		c.turns = append(c.turns, caller)
	}
	granted := make(chan struct{})
	c.waiters[caller] = append(c.waiters[caller], granted)
	c.waiting.Add(1)
	c.mu.Unlock()
	<-granted
}

// release hands the slot straight to the next waiter, so a slot is free only while nobody waits.
func (c *cpuSlots) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.turns) == 0 {
		c.free++
		return
	}
	caller := c.turns[0]
	c.turns = c.turns[1:]
	steps := c.waiters[caller]
	if len(steps) == 1 {
		delete(c.waiters, caller)
	} else {
		c.waiters[caller] = steps[1:]
		c.turns = append(c.turns, caller)
	}
	c.waiting.Add(-1)
	close(steps[0])
}

// yieldPipe returns the read and write ends of the pipe that yieldToNetwork waits on. If the
// pipe cannot be opened, both are nil and requests only wait longer.
var yieldPipe = sync.OnceValues(func() (reader, writer *os.File) {
	reader, writer, _ = os.Pipe()
	return reader, writer
})

// yieldToNetwork returns once the goroutines whose connections are ready have run.
//
// While every core is computing, Go polls only 128 connections every 10 ms, so under overload
// the database's replies would wait behind thousands of clients. runtime.Gosched does not make
// the runtime poll, but waiting for a byte in a pipe does.
func yieldToNetwork() {
	reader, writer := yieldPipe()
	raw, err := reader.SyscallConn()
	if err != nil {
		return
	}
	oneByte := []byte{0}
	sent := false
	_ = raw.Read(func(fd uintptr) (done bool) {
		if sent {
			_, _ = syscall.Read(int(fd), oneByte)
			return true
		}
		_, err := writer.Write(oneByte)
		sent = true
		return err != nil
	})
}
