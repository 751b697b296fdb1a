package proxy

import (
	"bytes"
	"context"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/receipt"
)

// A receiver verifies a partner's response to one call, and passes to the agent only what the
// verifier has accepted.
type receiver struct {
	route *partnerRoute
	call  *a2aCall
	task  *delegatedTask

	// held are the events that wait for their segment, which comes with a later event.
	held      []*carriage.Event
	heldBytes int64
	// segment is the latest that was accepted, or nil.
	segment  *receipt.Receipt
	progress *client.Sequence // nil before the first segment
	streamed streamedArtifacts
}

func (r *receiver) receive(ctx context.Context, header http.Header, params []byte) error {
	partner := r.route.partner
	if !r.call.reply.isStream {
		got, err := partner.call(ctx, header, r.call.method, params)
		switch {
		case err != nil:
			return err
		case got.event.EndsTurn():
			return r.receiveAnswer(ctx, got)
		case got.evidence == nil:
			return partner.invalid("it carries no evidence")
		}
		return r.receiveProgress(ctx, got)
	}
	stream, err := partner.open(ctx, header, r.call.method, params)
	if err != nil {
		return err
	}
	defer stream.close()
	if stream.events != nil {
		stream.events.onComment = r.call.reply.keepAlive
	}
	for {
		got, err := stream.next()
		if err != nil {
			return err
		}
		if got.event.EndsTurn() {
			return r.receiveAnswer(ctx, got)
		}
		if err := r.receiveProgress(ctx, got); err != nil {
			return err
		}
	}
}

func (r *receiver) receiveProgress(ctx context.Context, got result) error {
	partner, t := r.route.partner, r.task.call.turn
	r.held = append(r.held, got.event)
	if got.evidence == nil {
		r.heldBytes += int64(len(got.event.Bytes()))
		if r.heldBytes > r.route.proxy.limits.BodyBytes {
			return partner.invalid("more than limits.body_bytes of its events carry no evidence")
		}
		return nil
	}
	events, chain := r.held, got.evidence.Chain
	r.held = nil
	r.heldBytes = 0
	if !r.isNextSegment(chain) {
		return partner.invalid("its evidence is not the next segment of this delegation's progress")
	}
	content, err := carriage.ProgressBytes(events...)
	if err != nil {
		return partner.invalid(err.Error())
	}
	request := r.route.consumer.request(chain, content)
	request.Expect.BindingScope = new(receipt.PerNTokens)
	if r.progress == nil {
		r.progress = r.route.consumer.verifier.NewSequence()
	}
	if err := r.route.consumer.verifyIn(ctx, r.progress, request, "the progress of "+partner.name, codeInvalidResponse); err != nil {
		return err
	}
	r.segment = chain.Leaf()
	t.touch()
	t.delegations.noteTask(r.route, got.event.Value.TaskInfo().TaskID, r.task)
	for _, event := range events {
		if err := r.streamed.add(event.Value); err != nil {
			return partner.invalid(err.Error())
		}
		if err := r.call.sendEvent(event, nil); err != nil {
			return err
		}
	}
	return nil
}

// isNextSegment reports whether the chain's leaf is progress of the delegated turn, and follows
// the segment before. The verifier would accept the next segment of any stream.
func (r *receiver) isNextSegment(chain *attest.Chain) bool {
	leaf, input := chain.Leaf(), r.task.delegation.Draft()
	switch {
	case !r.holdsInput(chain), leaf.Segment == nil, leaf.Segment.Final:
		return false
	case leaf.Deployer != input.Deployer, leaf.SystemID != input.SystemID, leaf.InstanceID != input.InstanceID:
		return false
	case r.segment == nil:
		return leaf.Segment.Index == 0
	}
	return leaf.Segment.Prev != nil && *leaf.Segment.Prev == r.segment.ID
}

// holdsInput reports whether the chain goes on from the input that this task delegated.
func (r *receiver) holdsInput(chain *attest.Chain) bool {
	delegation := r.task.delegation
	depth, parent := delegation.Parent().Len(), delegation.Parent().Leaf().ID
	// The child's co-signature is part of the input's id, so compare what was co-signed.
	return chain.Len() > depth+1 &&
		bytes.Equal(chain.Bundle().Chain[depth].AppendManifest(nil, parent), delegation.Draft().AppendManifest(nil, parent))
}

func (r *receiver) receiveAnswer(ctx context.Context, got result) error {
	partner := r.route.partner
	switch {
	case got.evidence == nil || len(r.held) > 0:
		return partner.invalid("it carries no evidence")
	case !got.event.IsAnswer() || got.evidence.Chain.Leaf().Segment != nil:
		return partner.invalid("it ends the turn, but is not one output over the whole result")
	case !r.holdsInput(got.evidence.Chain):
		// This is known before the verdict, which would spend another delegation's answer.
		return partner.invalid("it does not answer this delegation")
	}
	accepted, err := r.join(ctx, got)
	if err != nil {
		return err
	}
	return r.sendAnswer(accepted)
}

// join has the verifier accept an answer, and records it as the result of the task's call. If
// another request has done so meanwhile, it returns that request's answer.
func (r *receiver) join(ctx context.Context, got result) (*carriage.Event, error) {
	task, chain := r.task, got.evidence.Chain
	task.joining.Lock()
	defer task.joining.Unlock()
	if accepted := task.answer.Load(); accepted != nil {
		return accepted, nil
	}
	request := r.route.consumer.request(chain, got.event.Bytes())
	request.Expect.Event = new(receipt.EventOutput)
	// A tampered copy must not use up the key of the genuine answer.
	identity := receipt.Sum(append(request.Bundle.AppendJSON(nil), got.event.Bytes()...))
	request.IdempotencyKey = new(task.idempotencyKey + identity.String())
	if err := r.route.consumer.verify(ctx, request, "the answer of "+r.route.partner.name, codeInvalidResponse); err != nil {
		return nil, err
	}
	joined := attest.Statement{Output: got.event.Bytes(), Answers: []attest.Answer{{Delegation: task.delegation, Chain: chain}}}
	if err := task.call.finish(ctx, http.StatusOK, joined); err != nil {
		return nil, err
	}
	task.answer.Store(got.event)
	task.call.turn.delegations.noteTask(r.route, got.event.Value.TaskInfo().TaskID, task)
	return got.event, nil
}

// sendAnswer gives the agent an answer that has been joined. At the end of a stream, it first
// replaces each artifact whose streamed chunks do not add up to the answer's.
func (r *receiver) sendAnswer(answer *carriage.Event) error {
	if task, ok := answer.Value.(*a2a.Task); ok && r.call.reply.hasBegun {
		updates, err := r.streamed.corrections(task)
		if err != nil {
			return r.route.partner.invalid(err.Error())
		}
		for _, update := range updates {
			if err := r.call.sendEvent(update, nil); err != nil {
				return err
			}
		}
	}
	return r.call.sendEvent(answer, nil)
}
