package investigate_test

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/ledger"
)

func (c *casebook) exportCSV(query string) [][]string {
	c.t.Helper()
	body, marked := bytes.CutPrefix(c.responder.Do("GET", "/verdicts?format=csv"+query, nil).Want(http.StatusOK).Body, []byte{0xEF, 0xBB, 0xBF})
	c.equal(marked, true)
	records, err := csv.NewReader(bytes.NewReader(body)).ReadAll()
	c.check(err)
	return records
}

func TestExportsHoldEveryMatch(t *testing.T) {
	c := openCasebook(t)
	want := c.storeRejections(api.MaxPageSize+5, "two\nlines", nil)
	var fromCSV, fromNDJSON []uuid.UUID
	for _, record := range c.exportCSV("")[1:] {
		fromCSV = append(fromCSV, uuid.MustParse(record[0]))
	}
	for line := range bytes.Lines(c.consumer.Do("GET", "/verdicts?format=ndjson", nil).Want(http.StatusOK).Body) {
		var verdict api.Verdict
		c.check(json.Unmarshal(line, &verdict))
		fromNDJSON = append(fromNDJSON, verdict.ID)
	}
	c.equal(fromCSV, want)
	c.equal(fromNDJSON, want)
	c.equal(len(c.exportCSV("&accepted=true")), 1)
	c.equal(string(c.Admin.Enrol("auditor", api.RoleConsumer).Do("GET", "/verdicts?format=ndjson", nil).Want(http.StatusOK).Body), "")
}

func TestCSVKeepsTextAsText(t *testing.T) {
	c := openCasebook(t)
	for name, want := range map[string]string{`=1+1,"x"`: `'=1+1,"x"`, "+1": "'+1", "-1": "'-1", "@A1": "'@A1", "＝1": "'＝1", "a=1": "a=1"} {
		chain := c.sign(c.pin(name), nil)
		verdict := c.Admin.Enrol(name, api.RoleConsumer).Verify(chain, "ok")
		records := c.exportCSV("&receipt_id=" + chain.Leaf().ID.String())
		row := map[string]string{}
		for i, column := range records[0] {
			row[column] = records[1][i]
		}
		c.equal([]string{row["consumer"], row["deployer"], row["root_deployer"]}, []string{want, want, want})
		c.equal([]string{row["id"], row["accepted"], row["reason"], row["position"]}, []string{verdict.ID.String(), "true", "", ""})
	}
}

func TestCSVKeepsTextAsTextWhateverItIsSplitOn(t *testing.T) {
	c := openCasebook(t)
	c.storeRejections(1, "a;=1;\t+1\n-1; @A1;\"=1\";\u00a0＝1;b-c", nil)
	c.equal(c.exportCSV("")[1][7], "a;'=1;\t'+1\n'-1;' @A1;'\"=1\";'\u00a0＝1;b-c")
}

type writerFunc func([]byte)

func (f writerFunc) Write(data []byte) (int, error) {
	f(data)
	return len(data), nil
}

func TestAnExportWaitsWithoutAConnectionAndEndsWithItsToken(t *testing.T) {
	c := openCasebook(t)
	c.storeRejections(api.MaxPageSize+5, "", nil)
	token := c.token(c.responder)
	var out bytes.Buffer
	err := c.API.Investigator.Export(t.Context(), token, nil, api.FormatCSV, writerFunc(func(data []byte) {
		c.equal(c.API.Reads.Stat().AcquiredConns(), int32(0))
		if out.Len() == 0 {
			c.Admin.Do("DELETE", "/admin/tokens/"+token.TokenID.String(), nil).Want(http.StatusNoContent)
		}
		out.Write(data)
	}))
	c.equal(err != nil && strings.Contains(err.Error(), "token was deleted"), true)
	_, err = csv.NewReader(&out).ReadAll()
	c.equal(errors.Is(err, csv.ErrQuote), true)
}

func TestAnExportThatBreaksOffIsAborted(t *testing.T) {
	c := openCasebook(t)
	c.storeRejections(api.MaxPageSize+2, "", func(i int, row *ledger.Verdict) bool {
		if i == 0 {
			row.Answer = []byte("{") // damaged, and on the second page
		}
		return true
	})
	request, err := http.NewRequest("GET", c.URL+"/verdicts?format=csv", nil)
	c.check(err)
	request.Header.Set("Authorization", "Bearer "+c.responder.Token)
	response, err := http.DefaultClient.Do(request)
	c.check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	c.equal([]any{response.StatusCode, err, bytes.Count(body, []byte("\n"))}, []any{http.StatusOK, io.ErrUnexpectedEOF, 1 + api.MaxPageSize})
}

// A hurried is a response whose write deadline the test can bring forward, once the handler has set one.
type hurried struct {
	http.ResponseWriter
	bounded chan<- *http.ResponseController
	set     bool
}

func (h *hurried) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *hurried) SetWriteDeadline(deadline time.Time) error {
	if !h.set && !deadline.IsZero() && time.Until(deadline) <= time.Minute {
		h.set = true
		h.bounded <- http.NewResponseController(h.ResponseWriter)
	}
	return nil
}

func TestStalledExportsStarveNothingAndEnd(t *testing.T) {
	c := openCasebook(t)
	c.storeRejections(300, strings.Repeat("x", 10_000), nil)
	stalled := int(c.API.Reads.Config().MaxConns) + 1
	bounded := make(chan *http.ResponseController, stalled)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.Handler.ServeHTTP(&hurried{ResponseWriter: w, bounded: bounded}, r)
	}))
	front.Config.ConnState = func(conn net.Conn, _ http.ConnState) { _ = conn.(*net.TCPConn).SetWriteBuffer(4096) }
	front.Start()
	defer front.Close()

	var bodies []io.Reader
	for range stalled {
		request, err := http.NewRequest("GET", front.URL+"/verdicts?format=ndjson", nil)
		c.check(err)
		request.Header.Set("Authorization", "Bearer "+c.responder.Token)
		response, err := front.Client().Do(request)
		c.check(err)
		defer response.Body.Close()
		c.equal(response.StatusCode, http.StatusOK)
		bodies = append(bodies, response.Body)
	}
	chain := c.delegate(c.acme, c.globex)
	c.accept(chain)
	c.wantHistory(chain.Leaf(), "", "holds", "holds", "valid")
	c.equal([]bool{c.API.Gate.Usage().Requests >= int64(stalled), len(bounded) == stalled}, []bool{true, true})

	for range stalled {
		c.check((<-bounded).SetWriteDeadline(time.Now()))
	}
	front.Close() // which waits for the handlers, with nobody reading
	for _, body := range bodies {
		_, err := io.Copy(io.Discard, body)
		c.equal(err != nil, true)
	}
}
