package verify_test

import (
	"encoding/hex"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
)

var (
	testSalt = Sum("a salt")
	byPieces = Object{"expect.binding_scope": "per_n_tokens"}
)

// outputScenes cover salts, pieces of streams, and numbers that parsers disagree on.
var outputScenes = scenes{
	"a salted prompt needs its salt": func(s *scene) {
		prompt := s.root(Input(), Salted(testSalt))
		asPrompt, salt := Object{"expect.event": "input"}, Object{"output_salt": testSalt}
		s.accepts(prompt.Request(asPrompt, salt))
		s.accepts(prompt.Request(asPrompt, salt, Object{"output": Absent, "output_sha256": Sum(prompt.Output)})).Consumer = "audit"
		for _, wrong := range []Object{
			{}, {"output_salt": Sum("another")}, {"output_salt": testSalt, "output": "other"},
			{"output": Absent, "output_sha256": prompt.Payload["output_hash"]},
		} {
			s.rejects(prompt.Request(asPrompt, wrong), api.OutputMismatch, 0)
		}
	},
	"a salted ancestor needs its salt only beside its output": func(s *scene) {
		prompt := s.root(Input(), Salted(testSalt))
		answer := s.under(prompt, Answer(0))
		outputs := Object{"output": Absent, "outputs_hex": []string{hex.EncodeToString([]byte(prompt.Output)), hex.EncodeToString([]byte(answer.Output))}}
		s.accepts(answer.Request())
		s.accepts(answer.Request(outputs, Object{"output_salts": []any{testSalt, nil}})).Consumer = "audit"
		s.rejects(answer.Request(outputs), api.OutputMismatch, 0)
	},
	"a salt does not apply unless the receipt says so": func(s *scene) {
		salt := Object{"output_salt": testSalt}
		s.accepts(s.root().Request(salt))
		s.rejects(s.root(Salted(testSalt), Set("output_salted", false)).Request(salt), api.OutputMismatch, 0)
	},
	"only an input or a tool result may be salted": func(s *scene) {
		for _, edit := range []Edit{All(), Answer(0), Call("a", "allow"), V2} {
			s.rejects(s.root(edit, Salted(testSalt)).Request(Object{"output_salt": testSalt}), api.MalformedReceipt, 0)
		}
	},

	"a JSON output is its canonical form": func(s *scene) {
		leaf := s.root(Releasing(`{"amount":100,"to":"é"}`))
		asJSON := func(value string) Object {
			return leaf.Request(Object{"output": Absent, "output_json": jsontext.Value(value)})
		}
		s.rejects(asJSON(`{"amount":101,"to":"é"}`), api.OutputMismatch, 0)
		s.accepts(asJSON(`{"to":"\u00e9","amount":1.0e2}`))
	},
	"the deployer of the leaf's parent": func(s *scene) {
		from := func(name string) Object { return Object{"expect.parent_deployer": name} }
		leaf := s.across(dag)
		s.rejects(leaf.Request(from("acme")), api.ExpectationFailed, 2)
		s.rejects(leaf.Request(from("core")), api.ExpectationFailed, 2)
		s.rejects(s.root().Request(from("acme")), api.ExpectationFailed, 0)
		s.accepts(leaf.Request(from("bolt")), api.ConsentCosigned, api.ConsentCosigned)
	},

	"a piece of a stream must be asked for": func(s *scene) {
		s.accepts(s.root(Segment("whole", nil, true)).Request())
		turn := s.root(Segment("turns", nil, false), Set("binding_scope", "per_turn"))
		s.rejects(turn.Request(), api.ExpectationFailed, 0)
		s.rejects(turn.Request(byPieces), api.ExpectationFailed, 0)
		s.accepts(turn.Request(Object{"expect.binding_scope": "per_turn"}))
		pieces := append(s.stream(nil, "chat", 2), s.root(V2, Set("binding_scope", "per_n_tokens")))
		for _, piece := range pieces {
			s.accepts(piece.Request(byPieces))
		}
		for _, piece := range pieces {
			s.rejects(piece.Request(), api.ExpectationFailed, 0).Consumer = "audit"
		}
	},

	"a number respelt with over 800 digits or a six-digit exponent": func(s *scene) {
		leaf := s.root(Set("attributes.refund", 100))
		respelt := func(number string) Object {
			return leaf.Tampered(Set("attributes.refund", jsontext.Value(number))).Request()
		}
		s.accepts(respelt("1.00e2"))
		for _, number := range MisreadAs100() {
			s.rejects(respelt(number), api.MalformedReceipt, 0)
		}
	},
}
