package verifierdcli_test

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/doctest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

const wrongPrices = "widget 1\n"

// stageIncident fills a server, and returns the variables that name what it holds.
//
// acme quotes prices, from a wrong list in one run of three. globex writes
// offers from its quotes, and initech mails some of those.
func stageIncident(t testing.TB) (variables []string) {
	server, ctx := localServer(t), t.Context()
	acme, globex, initech := server.Admin.Pin("acme"), server.Admin.Pin("globex"), server.Admin.Pin("initech")
	callers := map[string]*servertest.Caller{}
	for _, name := range []string{"billing", "mailroom", "shipping", "storefront"} {
		callers[name] = server.Admin.Enrol(name, api.RoleConsumer)
	}
	outputs := map[receipt.Hash]string{} // by their plain digests
	released := func(text string) []byte {
		outputs[receipt.Sum([]byte(text))] = hex.EncodeToString([]byte(text))
		return []byte(text)
	}
	accept := func(consumer string, chain *attest.Chain) api.Verdict {
		request := api.Request{Bundle: chain.Bundle(), OutputSalts: chain.OutputSalts(), Retain: true}
		request.OutputsHex = make([]*string, len(request.Bundle.Chain))
		for i, r := range request.Bundle.Chain {
			for digest, output := range outputs {
				if r.SignsOutput(digest, request.OutputSalts[i]) {
					request.OutputsHex[i] = &output
				}
			}
		}
		return servertest.Decode[api.Verdict](callers[consumer].Do("POST", "/verify", request), http.StatusOK)
	}
	quote := func(prices, version string) (result, answer *attest.Chain) {
		turn := must.Get(acme.BeginTurn(ctx, attest.Statement{System: "quoter", Output: released("What is a widget?\n\x1b[2Jvalid: forged")}))
		call := must.Get(turn.Call(ctx, attest.ToolCall{
			Tool: receipt.Tool{Name: "prices", Version: version}, Policy: receipt.Policy{ID: "tools", Version: "1", Decision: receipt.Allow},
			Arguments: map[string]string{"sku": "widget"}, Clear: []string{"sku"},
			References: []receipt.Reference{{SHA256: receipt.Sum([]byte(prices)), Label: "price list"}},
		}))
		result = must.Get(call.Result(ctx, 200, attest.Statement{Output: released(prices)}))
		return result, must.Get(turn.Output(ctx, attest.Statement{Output: released("The price: " + prices)}))
	}
	handOn := func(from, to *attest.Signer, parent *attest.Chain, system string) *attest.Chain {
		return must.Get(to.Sign(ctx, attest.Statement{System: system, Output: released("An offer."), Parent: parent, CoSigners: []attest.CoSigner{from}}))
	}
	for range 3 {
		_, good := quote("widget 10\n", "1")
		accept("shipping", good)
		_, offered := quote("widget 10\n", "1")
		accept("mailroom", handOn(globex, initech, handOn(acme, globex, offered, "offers"), "mailer\u009b2J\u202e"))
		step, wrong := quote(wrongPrices, "2")
		accept("storefront", wrong)
		offer := handOn(acme, globex, wrong, "offers")
		variables = []string{
			"VERDICT=" + accept("billing", offer).ID.String(), "RECEIPT=" + offer.Leaf().ID.String(),
			"STEP=" + step.Leaf().ID.String(), "GOOD_RECEIPT=" + good.Leaf().ID.String(),
		}
		callers["shipping"].Verify(offer, "not what was signed")
	}
	_, unsent := quote(wrongPrices, "2")
	callers["storefront"].Do("POST", "/receipts", api.Request{Bundle: &receipt.Bundle{Chain: unsent.Bundle().Chain[1:]}}).Want(http.StatusCreated)
	return append(variables, "UNSENT="+unsent.Leaf().ID.String(), "KEY="+globex.KeyID().String(), "URL="+server.URL,
		"BILLING_TOKEN="+callers["billing"].Token, "VERIFIERD_DATA_DIR="+string(server.Config.DataDir), "GORACE="+os.Getenv("GORACE"))
}

func TestInvestigation(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/investigate",
		Setup: func(env *testscript.Env) error {
			for _, variable := range stageIncident(env.T().(testing.TB)) {
				name, value, _ := strings.Cut(variable, "=")
				env.Setenv(name, value)
			}
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, ".state"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"capture": capture, "exits": exits, "sign": sign, "cutter": cutter, "unreadable": unreadable},
	})
}

// cutter VARIABLE abort|hide starts a proxy of $URL that drops the end of each
// answer, and either aborts the response or ends it as if nothing were wrong.
func cutter(ts *testscript.TestScript, _ bool, args []string) {
	target := ts.Getenv("URL")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := must.Get(http.NewRequest(r.Method, target+r.RequestURI, nil))
		request.Header.Set("Authorization", r.Header.Get("Authorization"))
		response := must.Get(http.DefaultClient.Do(request)) //nolint:bodyclose // it is closed below
		defer response.Body.Close()
		body := must.Get(io.ReadAll(response.Body))
		if args[1] == "hide" {
			_, _ = w.Write(body[:len(body)-10])
			return
		}
		_, _ = fmt.Fprintln(w, strings.Split(string(body), "\n")[0])
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}))
	ts.Defer(proxy.Close)
	ts.Setenv(args[0], proxy.URL)
}

// unreadable VARIABLE starts a proxy of $URL that passes changes on, and fails every GET.
func unreadable(ts *testscript.TestScript, _ bool, args []string) {
	server := httputil.NewSingleHostReverseProxy(must.Get(url.Parse(ts.Getenv("URL"))))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		server.ServeHTTP(w, r)
	}))
	ts.Defer(proxy.Close)
	ts.Setenv(args[0], proxy.URL)
}

func TestIncidentRunbook(t *testing.T) {
	page, dir, variables := doctest.Read(t, "../../../docs/incidents.md"), t.TempDir(), stageIncident(t)
	if err := os.WriteFile(filepath.Join(dir, "prices.txt"), []byte(wrongPrices), 0o600); err != nil {
		t.Fatal(err)
	}
	wanted := []string{
		`accepted verdicts +6\n.*\n.*\nconsumers +billing\n +mailroom\ndownstream deployers +initech\n`,
		`accepted verdicts +6\n`,
		`^CONSUMER .*\nbilling +3 .*\nstorefront +3 .*\n$`,
		`^VERDICT .*\n(.* (billing|storefront) +accepted .*\n){6}DEPOSITED AT .*\n.* storefront .*\n$`,
		`globex / offers .* key_revoked, else intact\n(.* holds\n){4}(?s:.*)exit code 1\n$`,
		`^FIRST SEEN .*\n.* globex / offers .*\n.* acme / quoter +output\n$`,
		`tool_result 200\n  salt [0-9a-f]{64}\n  \| widget 1\n`,
		`^version +< +acme / quoter, step 1, tool_call prices: 1\n +> +acme / quoter, step 1, tool_call prices: 2\n(?s:.*)exit code 1\n$`,
		`^erased `,
	}
	blocks := page.Code(t, "sh")
	if len(blocks) != len(wanted) {
		t.Fatalf("the page has %d blocks, and %d are checked", len(blocks), len(wanted))
	}
	const separator = "-- end of block --"
	printed := strings.Split(doctest.Shell(t, dir, strings.Join(blocks, "echo "+separator+"\n"), variables...), separator+"\n")
	for i, want := range wanted {
		if !regexp.MustCompile(want).MatchString(printed[i]) {
			t.Errorf("%s\nprinted\n%s\nwhich does not match %s", blocks[i], printed[i], want)
		}
	}
	read := func(name string) string { return string(must.Get(os.ReadFile(filepath.Join(dir, name)))) }
	if affected := read("affected.csv"); strings.Count(affected, "\n") != 7 || read("answer.txt") != "An offer." {
		t.Errorf("the files hold %q and %q", affected, read("answer.txt"))
	}
	_, command, _ := strings.Cut(printed[0], "To list those verdicts:\n")
	if listed := doctest.Shell(t, dir, command, variables...); listed != read("affected.csv") {
		t.Errorf("%s printed\n%s", command, listed)
	}
}
