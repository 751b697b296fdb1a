package proxy

import (
	"context"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/verifierd/verifierd/internal/signer/carriage"
)

const (
	// gatherBytes is the amount of progress that is worth a segment without further waiting.
	gatherBytes       = 64 << 10
	keepAliveInterval = 15 * time.Second
)

// An arrival is the next event of a stream, or why there is none.
type arrival struct {
	event *carriage.Event
	err   error
}

// arrivals reads a stream in the background, until an error or until ctx is done.
func arrivals(ctx context.Context, stream *results) <-chan arrival {
	channel := make(chan arrival)
	go func() {
		for {
			got, err := stream.next()
			select {
			case channel <- arrival{event: got.event, err: err}:
			case <-ctx.Done():
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return channel
}

// relayStream passes on the agent's events as signed progress, until one ends the turn. It then
// has the whole result signed. Each segment costs the caller a verdict, so all events but the
// first are gathered. The caller must cancel ctx afterwards.
func (v *visit) relayStream(ctx context.Context, method string, params []byte, isAnswer func(*carriage.Event) bool) error {
	e := v.exchange
	stream, err := v.agent.open(ctx, v.agentHeaders(v.call, e.turn), method, params)
	if err != nil {
		return err
	}
	defer stream.close()
	incoming := arrivals(ctx, stream)
	keepAlive := time.NewTicker(keepAliveInterval)
	defer keepAlive.Stop()

	gathered := gathering{visit: v}
	for {
		var next arrival
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-keepAlive.C:
			v.call.reply.keepAlive()
			continue
		case <-gathered.due:
			if err := gathered.send(ctx); err != nil {
				return err
			}
			continue
		case next = <-incoming:
		}
		if next.err != nil {
			return next.err
		}
		event := next.event
		if err := v.note(event); err != nil {
			return err
		}
		if _, isMessage := event.Value.(*a2a.Message); isMessage {
			return e.sign(ctx, event)
		}
		if method == methodStream {
			v.exchanges.acknowledge(e)
		}
		// Unlike a task, a status update is always news.
		if _, isUpdate := event.Value.(*a2a.TaskStatusUpdateEvent); isAnswer(event) || isUpdate && event.EndsTurn() && isClosed(e.acknowledged) {
			if err := gathered.send(ctx); err != nil {
				return err
			}
			// The agent's own copy of the task is whole, and is what a poll would return.
			return v.fetchAnswer(ctx, (*carriage.Event).IsAnswer)
		}
		if err := gathered.add(ctx, event); err != nil {
			return err
		}
	}
}

// A gathering holds the events that wait to share a segment.
type gathering struct {
	visit  *visit
	events []*carriage.Event
	bytes  int
	// due fires when the first of the events has waited long enough. It is nil if there are none.
	due <-chan time.Time
}

func (g *gathering) add(ctx context.Context, event *carriage.Event) error {
	g.events = append(g.events, event)
	g.bytes += len(event.Bytes())
	if !g.visit.call.reply.hasBegun || g.bytes >= gatherBytes {
		return g.send(ctx)
	}
	if g.due == nil {
		g.due = time.After(time.Duration(g.visit.proxy.limits.GatherTime))
	}
	return nil
}

func (g *gathering) send(ctx context.Context) error {
	events := g.events
	*g = gathering{visit: g.visit}
	if len(events) == 0 {
		return nil
	}
	return g.visit.sendProgress(ctx, events...)
}
