package main

import (
	"encoding/hex"
	"fmt"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/receipt"
)

// fillConsole submits more chains, so that the console has tool traces, a join, a
// stream and further rejections to show. It prints nothing.
func (s *story) fillConsole(acme, globex, initech *attest.Signer) {
	plan := s.sign(acme, attest.Statement{System: "planner", Output: []byte("Furnish the new office.")})
	order := s.delegate(plan, acme, globex, "buyer", "Order 9: chairs and desks.")

	// Two runs of one agent, to compare.
	chairs := s.research(globex, order, "chairs", "2.3")
	desks := s.research(globex, order, "desks", "2.4")

	const summary = "Chairs and desks together: 3,600 EUR."
	joined := s.sign(initech, attest.Statement{
		System: "invoicer", Output: []byte(summary), Parent: order, Joins: []*attest.Chain{chairs, desks}, CoSigners: []attest.CoSigner{globex},
	})
	s.present(joined, summary, "")

	s.present(s.sign(acme, attest.Statement{System: "planner", Audience: []string{"shipping"}}), "", api.AudienceMismatch)
	s.present(s.sign(globex, attest.Statement{System: "buyer", CreatedAt: time.Now().Add(-2 * lifetime)}), "", api.Expired)
	if s.err == nil {
		var impostor *attest.Signer
		impostor, s.err = attest.GenerateSigner("acme")
		s.present(s.sign(impostor, attest.Statement{System: "planner"}), "", api.KeyUnknown)
	}

	words := []string{"Delivery ", "is due ", "on Friday."}
	var segments []*attest.Chain
	var previous *attest.Chain
	for i, word := range words {
		segment := &attest.Segment{After: previous, Final: i == len(words)-1}
		previous = s.sign(globex, attest.Statement{System: "dispatcher", Output: []byte(word), Parent: order, Segment: segment})
		segments = append(segments, previous)
	}
	s.present(segments[0], words[0], "")
	s.present(segments[2], words[2], api.SegmentOutOfOrder)
	s.present(segments[1], words[1], "")
	s.present(segments[2], words[2], "")
}

// research records a turn with one allowed and one denied tool call. It verifies the
// turn, and asks the service to retain its content.
func (s *story) research(signer *attest.Signer, chain *attest.Chain, item, version string) *attest.Chain {
	outputs := make([]*string, chain.Len())
	step := func(content string, event receipt.Event) {
		chain = s.sign(signer, attest.Statement{
			System: "researcher", Instance: "research-" + item, Parent: chain, Output: []byte(content), Event: &event,
			Context: receipt.Context{RequestID: "quote-" + item, TenantID: "acme-eu", ActorID: "procurement"},
		})
		outputs = append(outputs, new(hex.EncodeToString([]byte(content))))
	}
	call := func(tool string, decision receipt.Decision, rule string) {
		step("", receipt.Event{
			Type: receipt.EventToolCall, CallID: tool, Tool: receipt.Tool{Name: tool, Version: version}, Arguments: fmt.Appendf(nil, `{"item":%q}`, item),
			Policy: receipt.Policy{ID: "purchasing", Version: "12", Decision: decision, Rule: rule},
		})
	}
	priceList := []receipt.Reference{{SHA256: receipt.Sum([]byte("price list")), Label: "price-list.pdf"}}
	step("Find the best price for 40 "+item+".", receipt.Event{Type: receipt.EventInput})
	call("catalogue", receipt.Allow, "read-only")
	step("Initech: 45 EUR each.\nHooli: 52 EUR each.", receipt.Event{Type: receipt.EventToolResult, CallID: "catalogue", Status: new(int64(200)), References: priceList})
	call("payments", receipt.Deny, "no-spending")
	step("Buy the "+item+" from Initech, for 1,800 EUR.", receipt.Event{Type: receipt.EventOutput})
	if s.err == nil {
		_ = s.verify("A trace", api.Request{Bundle: chain.Bundle(), OutputsHex: outputs, OutputSalts: chain.OutputSalts(), Retain: true}, "")
	}
	return chain
}

// present verifies a chain without printing, and expects the given reason. An empty
// reason means an accept.
func (s *story) present(chain *attest.Chain, output string, want api.Reason) {
	if s.err == nil {
		request := client.NewRequest(chain.Bundle(), []byte(output))
		request.Retain = true
		if chain.Leaf().Segment != nil {
			// A piece of a stream is accepted only by a consumer that asks for one.
			request.Expect = &api.Expect{BindingScope: new(receipt.PerNTokens)}
		}
		_ = s.verify("A chain for the console", request, want)
	}
}
