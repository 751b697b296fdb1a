package investigate_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"net/http"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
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

	stranger.Do("DELETE", content, nil).Want(http.StatusNotFound)
	c.consumer.Do("DELETE", content, nil).Want(http.StatusNoContent)
	c.consumer.Do("DELETE", content, nil).Want(http.StatusNotFound)
	c.consumer.Do("GET", replay, nil).Want(http.StatusNotFound)
	c.replay(other, chain)
	c.Admin.Do("DELETE", content, nil).Want(http.StatusNoContent)
	c.Admin.Do("DELETE", content, nil).Want(http.StatusNotFound)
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
	c.Admin.Do("GET", c.path(chain.Leaf(), "/replay"), nil).Want(http.StatusInternalServerError)
	c.Admin.Do("DELETE", c.path(chain.Leaf(), "/content"), nil).Want(http.StatusInternalServerError)
	c.equal(string(c.replay(c.consumer, chain).Output), "ok")

	exec("UPDATE contents SET content = 'no'")
	c.consumer.Do("GET", c.path(chain.Leaf(), "/replay"), nil).Want(http.StatusInternalServerError)
}

func TestATokenThatWasDeletedAfterItsRequestArrivedErasesNothing(t *testing.T) {
	c := openCasebook(t)
	chain := c.delegate(c.acme)
	c.consumer.Do("POST", "/receipts", api.Request{Bundle: chain.Bundle(), Output: new("ok"), Retain: true}).Want(http.StatusCreated)
	for _, role := range []api.Role{api.RoleConsumer, api.RoleAdmin} {
		token := servertest.Decode[api.NewToken](c.Admin.Do("POST", "/admin/tokens", api.CreateToken{Name: "billing", Role: role}), http.StatusCreated)
		c.Admin.Do("DELETE", "/admin/tokens/"+token.ID.String(), nil).Want(http.StatusNoContent)
		err := c.API.Investigator.Erase(t.Context(), auth.HolderOf(&token.Token), chain.Leaf().ID)
		if !errors.Is(err, auth.ErrUnauthenticated) {
			t.Errorf("as %s: got %v", role, err)
		}
	}
	c.equal(string(c.replay(c.consumer, chain).Output), "ok")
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
	replay, err := c.API.Investigator.Replay(t.Context(), &auth.Principal{Name: "billing", Role: api.RoleConsumer}, chain.Leaf().ID)
	c.check(err)
	for i, step := range replay.Steps {
		c.equal([]bool{step.Omitted, step.Output == nil}, []bool{i == 0, i == 0})
	}
}
