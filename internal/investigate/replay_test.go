package investigate_test

import (
	"bytes"
	"encoding/hex"
	"net/http"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/servertest"
	"github.com/verifierd/verifierd/receipt"
)

func (c *casebook) replay(by *servertest.Caller, chain *attest.Chain) api.Replay {
	c.t.Helper()
	return servertest.Decode[api.Replay](by.Do("GET", c.path(chain.Leaf(), "/replay"), nil), http.StatusOK)
}

func (c *casebook) contentEvents() (events []string) {
	for _, event := range servertest.Decode[api.Page[api.Event]](c.responder.Do("GET", "/admin/events", nil), http.StatusOK).Items {
		if event.Action == api.ContentReadAction || event.Action == api.ContentErasedAction {
			events = append(events, event.Actor+" "+string(event.Action)+" "+event.Subject)
		}
	}
	return events
}

func TestContentIsItsSuppliersAlone(t *testing.T) {
	c := openCasebook(t, func(config *server.Config) { config.DatabaseURL += "&default_query_exec_mode=exec" })
	other, stranger := c.Admin.Enrol("shipping", api.RoleConsumer), c.Admin.Enrol("ads", api.RoleConsumer)
	prompt := []byte("\x00\xff private")
	chain := c.sign(c.acme, c.sign(c.acme, c.sign(c.acme, nil, attest.Statement{Output: prompt}), attest.Statement{Output: []byte{}}))
	replay, content, id := c.path(chain.Leaf(), "/replay"), c.path(chain.Leaf(), "/content"), chain.Leaf().ID.String()
	outputs := []*string{new(hex.EncodeToString(prompt)), new(""), new(hex.EncodeToString([]byte("ok")))}
	c.consumer.Do("POST", "/verify", api.Request{Bundle: chain.Bundle(), OutputsHex: outputs, Retain: true}).Want(http.StatusOK)
	other.Do("POST", "/verify", api.Request{Bundle: chain.Bundle(), Output: new("ok"), Retain: true}).Want(http.StatusOK)
	c.equal(stranger.Verify(chain, "ok").Accepted, true)

	for _, caller := range []*servertest.Caller{c.consumer, c.Admin} {
		got := c.replay(caller, chain)
		c.equal([]any{string(got.Output), *got.Steps[0].Output, len(*got.Steps[1].Output), got.Valid}, []any{"ok", prompt, 0, true})
	}
	c.equal(c.replay(other, chain).Steps[0], api.ReplayStep{ReceiptID: chain.Bundle().Chain[0].ID, Deployer: "acme", SystemID: "agent"})
	stranger.Do("GET", replay, nil).Want(http.StatusNotFound)

	stranger.Do("DELETE", content, nil).Want(http.StatusNoContent)
	c.consumer.Do("DELETE", content, nil).Want(http.StatusNoContent)
	c.consumer.Do("GET", replay, nil).Want(http.StatusNotFound)
	c.replay(other, chain)
	c.Admin.Do("DELETE", content, nil).Want(http.StatusNoContent)
	other.Do("GET", replay, nil).Want(http.StatusNotFound)
	c.Admin.Do("GET", replay, nil).Want(http.StatusNotFound)
	c.wantHistory(chain.Leaf(), "", "holds", "holds", "holds", "valid")
	c.equal(c.contentEvents(), []string{"admin content_erased " + id, "admin content_read " + id})
}

func TestContentIsWithheldIfUnrecordedOrAltered(t *testing.T) {
	c := openCasebook(t)
	chain := c.delegate(c.acme)
	c.consumer.Do("POST", "/receipts", api.Request{Bundle: chain.Bundle(), Output: new("ok"), Retain: true}).Want(http.StatusCreated)
	exec := func(sql string) {
		_, err := c.API.Reads.Exec(t.Context(), sql)
		c.check(err)
	}
	exec("ALTER TABLE registry_events ADD CHECK (false) NOT VALID")
	c.Admin.Do("GET", c.path(chain.Leaf(), "/replay"), nil).Want(http.StatusServiceUnavailable)
	c.Admin.Do("DELETE", c.path(chain.Leaf(), "/content"), nil).Want(http.StatusServiceUnavailable)
	c.equal(string(c.replay(c.consumer, chain).Output), "ok")

	exec("UPDATE contents SET content = 'no'")
	c.consumer.Do("GET", c.path(chain.Leaf(), "/replay"), nil).Want(http.StatusConflict)
}

func TestReplayBoundsItsSteps(t *testing.T) {
	c := openCasebook(t)
	large := bytes.Repeat([]byte("x"), api.MaxReplayBytes/3+1)
	var chain *attest.Chain
	for _, output := range [][]byte{large, large, large, []byte("ok")} {
		chain = c.sign(c.acme, chain, attest.Statement{Output: output})
		c.deposit(chain.Leaf())
		_, err := c.API.Reads.Exec(t.Context(), "INSERT INTO contents VALUES ($1, 'billing', $2)", chain.Leaf().ID[:], output)
		c.check(err)
	}
	replay, err := c.API.Investigator.Replay(t.Context(), &api.Token{Name: "billing", Role: api.RoleConsumer}, chain.Leaf().ID)
	c.check(err)
	for i, step := range replay.Steps {
		c.equal([]bool{step.Omitted, step.Output == nil}, []bool{i == 0, i == 0})
	}
}

func TestCompareAlignsTheSteps(t *testing.T) {
	c := openCasebook(t)
	type step struct {
		tool, version, rule, result string
		arguments                   map[string]any
	}
	trace := func(answer string, steps ...step) *receipt.Receipt {
		turn, err := c.acme.BeginTurn(t.Context(), attest.Statement{System: "agent", Output: []byte("question")})
		c.check(err)
		for _, s := range steps {
			call, err := turn.Call(t.Context(), attest.ToolCall{
				Tool: receipt.Tool{Name: s.tool, Version: s.version}, Policy: receipt.Policy{ID: "p", Version: "1", Decision: receipt.Allow, Rule: s.rule},
				Arguments: s.arguments, Clear: []string{"sku"},
			})
			c.check(err)
			_, err = call.Result(t.Context(), 200, attest.Statement{Output: []byte(s.result)})
			c.check(err)
		}
		chain, err := turn.Output(t.Context(), attest.Statement{Output: []byte(answer)})
		c.check(err)
		chain = c.sign(c.globex, chain)
		c.deposit(chain.Bundle().Chain...)
		return chain.Leaf()
	}
	price, stock := step{"price", "1", "", "10", map[string]any{"sku": 1}}, step{"stock", "1", "", "3", map[string]any{"pin": 1}}
	base := trace("10", price)
	compare := func(left, right *receipt.Receipt) (differs [][]api.Aspect) {
		comparison := servertest.Decode[api.Comparison](c.responder.Do("GET", c.path(left, "/compare/"+right.ID.String()), nil), http.StatusOK)
		c.equal(comparison.Valid, true)
		for _, step := range comparison.Steps {
			differs = append(differs, step.Differs)
		}
		return differs
	}
	c.equal(len(compare(base, trace("10", price))), 0)
	c.equal(compare(base, trace("10", stock, price)), [][]api.Aspect{{"step"}, {"step"}})
	c.equal(compare(base, trace("12", step{"price", "2", "r", "12", map[string]any{"sku": 2}})), [][]api.Aspect{{"version", "arguments", "policy"}, {"result"}, {"output"}})
	c.equal(compare(base, trace("10", step{"quote", "1", "", "10", price.arguments})), [][]api.Aspect{{"tool"}, {"tool"}})
	c.equal(compare(trace("3", stock), trace("3", stock)), [][]api.Aspect{{"hashed_arguments"}})
}
