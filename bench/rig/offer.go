package rig

import (
	"net/http"
	"sync"
	"time"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

// An Offer is a load that arrives by the clock, however the server is doing.
// A request takes an idle connection or opens one, and is not sent if all are busy.
type Offer struct {
	Load
	// Body makes one more, once Bodies have run out.
	Body      func() []byte
	PerSecond float64
	// Only answers that come after Ramp, and within Length of it, are counted.
	Ramp, Length time.Duration
}

type offering struct {
	server *Server
	*Offer
	from, until time.Time

	mu   sync.Mutex
	idle []*sender // the one used last is used next, as in most clients' pools
	open int
	m    *Measurement
}

// Offer times each request from when it was due. A body that got a 503 is used again.
func (m *Measurement) Offer(server *Server, offer Offer) {
	start := time.Now()
	o := &offering{server: server, Offer: &offer, from: start.Add(offer.Ramp), until: start.Add(offer.Ramp + offer.Length), m: m}
	var requests sync.WaitGroup
	requests.Go(func() {
		time.Sleep(time.Until(o.from))
		before := server.Usage()
		time.Sleep(time.Until(o.until))
		m.Usage.add(before, server.Usage())
	})
	for sent := 0.0; ; sent++ {
		due := start.Add(time.Duration(sent / offer.PerSecond * float64(time.Second))).Truncate(time.Millisecond)
		if due.After(o.until) {
			break
		}
		time.Sleep(time.Until(due))
		if s, body := o.take(); s != nil {
			requests.Go(func() { o.send(s, body, due) })
		}
	}
	requests.Wait()
	for _, s := range o.idle {
		s.hangUp()
	}
	m.Elapsed += offer.Length
}

func (o *offering) take() (s *sender, body []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case len(o.idle) > 0:
		s = pop(&o.idle)
	case o.open < o.Connections:
		s, o.open = newSender(o.server, &o.Load), o.open+1
	default:
		return nil, nil
	}
	if len(o.Bodies) > 0 {
		body = pop(&o.Bodies)
	}
	return s, body
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}

func (o *offering) send(s *sender, body []byte, due time.Time) {
	if body == nil {
		body = o.Body()
	}
	status, _, err := s.post(body)
	must.Do(err)
	shed := status == http.StatusServiceUnavailable
	counted := s.last.After(o.from) && s.last.Before(o.until)
	if !shed {
		must.Do(s.checkAnswer(status))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.idle = append(o.idle, s)
	if shed {
		o.Bodies = append(o.Bodies, body)
	}
	switch {
	case counted && shed:
		o.m.Shed = append(o.m.Shed, s.last.Sub(due))
	case counted:
		o.m.Answered = append(o.m.Answered, s.last.Sub(due))
		o.m.Verdicts += o.Lines
	}
}
