package verifierdcli_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/receipt"
)

// TestSaltsAndPieces runs the transcripts that need receipts which the attest command does not sign.
// resultN.json is the last step of one of two equal turns, and piece.json is the start of a stream.
// order.json signs a JSON output, and tail.ndjson is stream.ndjson without its first line.
func TestSaltsAndPieces(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/steps",
		Setup: func(env *testscript.Env) error {
			t := env.T().(testing.TB)
			server, ctx := localServer(t), t.Context()
			acme := server.Admin.Pin("acme")
			save := func(name string, chain *attest.Chain) {
				must.Do(os.WriteFile(filepath.Join(env.WorkDir, name), must.Get(chain.MarshalJSON()), 0o600))
			}
			for run := range 2 {
				turn := must.Get(acme.BeginTurn(ctx, attest.Statement{System: "desk", Output: []byte("May I?\n")}))
				call := must.Get(turn.Call(ctx, attest.ToolCall{
					Tool: receipt.Tool{Name: "rules", Version: "1"}, Policy: receipt.Policy{ID: "tools", Version: "1", Decision: receipt.Allow},
					Arguments: map[string]string{"topic": "refunds"}, Clear: []string{"topic"},
				}))
				result := must.Get(call.Result(ctx, http.StatusOK, attest.Statement{Output: []byte("no\n")}))
				server.Admin.Do("POST", "/receipts", api.Request{Bundle: result.Bundle()}).Want(http.StatusCreated)
				number := strconv.Itoa(run + 1)
				save("result"+number+".json", result)
				env.Setenv("RESULT"+number, result.Leaf().ID.String())
				env.Setenv("INPUT_SALT"+number, result.OutputSalts()[0].String())
				env.Setenv("SALT"+number, result.OutputSalt().String())
			}
			save("piece.json", must.Get(acme.Sign(ctx, attest.Statement{System: "desk", Output: []byte("no\n"), Segment: &attest.Segment{}})))
			task := must.Get(acme.Sign(ctx, attest.Statement{System: "planner"}))
			save("order.json", must.Get(acme.Sign(ctx, attest.Statement{System: "desk", Parent: task, Output: []byte(`{"amount":100,"to":"é"}`)})))
			var lines bytes.Buffer
			stream := acme.Stream(ctx, attest.Statement{System: "desk", Parent: task}, attest.NDJSON(&lines))
			stream.SetGatherTime(0)
			must.Get(io.WriteString(stream, "High tide "))
			must.Get(io.WriteString(stream, "is at six."))
			must.Do(stream.Close())
			_, tail, _ := bytes.Cut(lines.Bytes(), []byte("\n"))
			must.Do(os.WriteFile(filepath.Join(env.WorkDir, "stream.ndjson"), lines.Bytes(), 0o600))
			must.Do(os.WriteFile(filepath.Join(env.WorkDir, "tail.ndjson"), tail, 0o600))
			env.Setenv("DIGEST", receipt.Sum([]byte("no\n")).String())
			env.Setenv("GORACE", os.Getenv("GORACE"))
			env.Setenv("VERIFIERD_DATA_DIR", string(server.Config.DataDir))
			env.Setenv("DATABASE_URL", server.Config.DatabaseURL)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"capture": capture, "exits": exits},
	})
}
