package evidence_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/audit/evidence"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/internal/translog"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// samples returns the evidence of a verdict of each kind, by its reason. It is
// fetched after the keys were revoked, and the receipts have long expired.
func samples(t testing.TB) (map[api.Reason][]byte, *translog.Key) {
	then := time.Now().Add(-48 * time.Hour)
	s := servertest.Start(t, func(c *server.Config) {
		c.Now, c.Limits.Leeway = func() time.Time { return then }, 1234567*time.Microsecond
	})
	billing := s.Admin.Enrol("billing <é>", api.RoleConsumer)
	acme, globex, notary := s.Admin.Pin("acme"), s.Admin.Pin("globex"), s.Admin.Pin("notary")
	s.Admin.Pin("bystander")
	sign := func(signer *attest.Signer, statement attest.Statement) *attest.Chain {
		statement.System, statement.Output, statement.CreatedAt, statement.Lifetime = "agent", []byte("text"), then, time.Hour
		return must.Get(signer.Sign(t.Context(), statement))
	}
	chain := sign(globex, attest.Statement{
		Parent: sign(acme, attest.Statement{}), Joins: []*attest.Chain{sign(acme, attest.Statement{})}, CoSigners: []attest.CoSigner{acme, notary},
	})
	var verdicts []api.Verdict
	present := func(body any) {
		verdicts = append(verdicts, servertest.Decode[api.Verdict](billing.Do("POST", "/verify", body), 200, 422))
	}
	request := api.Request{Bundle: chain.Bundle(), Output: new("text"), Expect: &api.Expect{RootDeployer: new("acme"), MaxAgeSeconds: new(1e21)}}
	present(request)
	present(request)
	present(api.Request{Bundle: chain.Bundle(), Output: new("text\n")})
	present([]byte(`{"bundle": {"chain": [{"b": 1.0, "a": "\u0000"}, null]}, "output": ""}`))
	large := sign(must.Get(attest.GenerateSigner("stranger")), attest.Statement{Attributes: fmt.Appendf(nil, `{"a":"%060000d"}`, 0)}).Leaf().JSON()
	present(fmt.Appendf(nil, `{"bundle": {"chain": [%s]}, "output": ""}`, strings.Repeat(large+",", 5)+large))
	s.Admin.Do("POST", "/admin/keys/"+globex.KeyID().String()+"/retire", nil).Want(http.StatusOK)
	s.Admin.Do("POST", "/admin/keys/"+acme.KeyID().String()+"/revoke", api.RevokeKey{Reason: "private reason"}).Want(http.StatusOK)
	present(request)

	files := map[api.Reason][]byte{}
	for _, verdict := range verdicts {
		files[verdict.Reason] = billing.Do("GET", "/verdicts/"+verdict.ID.String()+"/evidence", nil).Want(http.StatusOK).Body
	}
	return files, s.API.Translog.Key
}

func check(file []byte, key *translog.Key) (*evidence.Proven, error) {
	parsed, err := evidence.Parse(file)
	if err != nil {
		return nil, err
	}
	return parsed.Check(key)
}

func TestEvidence(t *testing.T) {
	files, key := samples(t)

	t.Run("proves each kind of verdict, however it is spelt", func(t *testing.T) {
		for reason, unproven := range map[api.Reason]string{
			"": "only once", api.NonceReplayed: "rests on other verdicts", api.OutputMismatch: "mere claims",
			api.MalformedReceipt: "mere claims", api.KeyRevoked: "mere claims", api.KeyUnknown: "too large to keep",
		} {
			var tree any
			must.Do(json.Unmarshal(files[reason], &tree))
			respelt := must.Get(json.Marshal(tree, jsontext.Multiline(true), jsontext.EscapeForHTML(true))) // in another order, too
			for _, file := range [][]byte{files[reason], respelt} {
				proven, err := check(file, key)
				if err != nil {
					t.Fatalf("%q: %v", reason, err)
				}
				if _, open := proven.Explain(); proven.Reason != reason || !strings.Contains(open[0], unproven) {
					t.Errorf("%q: proves %q, and leaves open %q", reason, proven.Reason, open)
				}
			}
		}
	})

	t.Run("holds nothing beyond the verdict", func(t *testing.T) {
		for reason, file := range files {
			for _, secret := range []string{"bystander", "private reason", "token", "pinned_at"} {
				if bytes.Contains(file, []byte(secret)) {
					t.Errorf("%q: it holds %q", reason, secret)
				}
			}
		}
	})

	t.Run("fails if any value is changed or added", func(t *testing.T) {
		for _, reason := range []api.Reason{"", api.MalformedReceipt, api.KeyUnknown} {
			var tree any
			must.Do(json.Unmarshal(files[reason], &tree))
			count := 0
			mutate("", tree, func(any) {}, func(path string) {
				count++
				if _, err := check(must.Get(json.Marshal(tree)), key); err == nil {
					t.Errorf("%q: a change at %s passes", reason, path)
				}
			})
			if count < 20 {
				t.Errorf("%q: only %d changes were tried", reason, count)
			}
		}
	})

	t.Run("names what was changed", func(t *testing.T) {
		for _, edit := range [][3]string{
			{`"accepted":true`, `"accepted":false`, "the verdict is not"},
			{`"root_deployer":"acme"`, `"root_deployer":"evil"`, "inputs"},
			{`"incident_count":0`, `"incident_count":1`, "the receipts"},
			{`"status":"active"`, `"status":"retired"`, "the keys"},
			{`"index":`, `"index":1`, "inclusion proof"},
			{`"checkpoint":"`, `"checkpoint":"x`, "signature does not verify"},
			{`"status":"active"`, `"status":"active","revoked_at":null`, "unknown member"},
			{`"keys":[`, `"keyz":[`, "unknown member"},
		} {
			if _, err := check(bytes.Replace(files[""], []byte(edit[0]), []byte(edit[1]), 1), key); err == nil || !strings.Contains(err.Error(), edit[2]) {
				t.Errorf("%s: got %v, want %q", edit[1], err, edit[2])
			}
		}
		if _, err := check(files[""][:len(files[""])/2], key); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Errorf("truncated: %v", err)
		}
		if _, err := check(files[""], servertest.Start(t).API.Translog.Key); err == nil || !strings.Contains(err.Error(), "another log") {
			t.Errorf("foreign: %v", err)
		}
	})
}

// mutate makes each small change to a JSON tree in turn, and calls try while it stands.
func mutate(path string, node any, set func(any), try func(path string)) {
	attempt := func(changed any) {
		set(changed)
		try(path)
		set(node)
	}
	switch node := node.(type) {
	case map[string]any:
		for name, child := range node {
			mutate(path+"/"+name, child, func(v any) { node[name] = v }, try)
		}
		node["extra"] = 1
		try(path + "/extra")
		delete(node, "extra")
	case []any:
		for i, child := range node {
			mutate(fmt.Sprint(path, "/", i), child, func(v any) { node[i] = v }, try)
		}
		if len(node) > 0 {
			attempt(node[1:])
			attempt(append(node[:len(node):len(node)], node[0]))
		} else {
			attempt([]any{map[string]any{}})
		}
	case string:
		if strings.HasPrefix(node, "1") {
			attempt("2" + node[1:])
		} else {
			attempt("1" + node[min(1, len(node)):])
		}
	case float64:
		attempt(2*node + 1)
	case bool:
		attempt(!node)
	case nil:
		attempt("2030-01-01T00:00:00Z")
	}
}

// Each fuzzing process has a log of its own, so the input is an edit and not a file.
func FuzzAnEditedFileProvesNothingElse(f *testing.F) {
	files, key := samples(f)
	file := files[""]
	want := must.Get(check(file, key))
	f.Add(uint16(0), uint8(0), []byte(" "))
	f.Add(uint16(23), uint8(4), []byte("false"))
	f.Add(uint16(len(file)-200), uint8(1), []byte(`\n`))
	f.Fuzz(func(t *testing.T, at uint16, cut uint8, text []byte) {
		start := int(at) % len(file)
		got, err := check(bytes.Join([][]byte{file[:start], text, file[min(start+int(cut), len(file)):]}, nil), key)
		if err == nil && (!reflect.DeepEqual(got.Verdict, want.Verdict) || !reflect.DeepEqual(got.Inputs, want.Inputs) || got.Head != want.Head || got.Index != want.Index) {
			t.Fatalf("it proves %+v", got)
		}
	})
}
