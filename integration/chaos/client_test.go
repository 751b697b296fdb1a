//go:build chaos

package chaos

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/issuertest"
)

var (
	httpClient = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
	digestSeed = maphash.MakeSeed()
)

func digestOf(answer []byte) uint64 { return maphash.Bytes(digestSeed, bytes.TrimSpace(answer)) }

// notSent stands for a status when the replica is known to be down. That is no operation.
const notSent = 0

// send returns 503 if there was no answer. If that was cut short, the body is what came of it.
func (r *replica) send(token, method, path string, body []byte) (status int, answer []byte) {
	url := r.url.Load()
	if url == nil {
		return notSent, nil
	}
	request, err := http.NewRequest(method, *url+path, bytes.NewReader(body))
	if err != nil {
		panic(err)
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := httpClient.Do(request)
	if err != nil {
		return http.StatusServiceUnavailable, nil
	}
	defer response.Body.Close()
	if answer, err = io.ReadAll(response.Body); err != nil {
		return http.StatusServiceUnavailable, answer
	}
	return response.StatusCode, answer
}

// A line is an attempt that is ready to be sent.
type line struct {
	*script
	attempt
}

func (l *line) appendTo(body []byte) []byte {
	request := l.requests[l.leaf]
	if !l.keyed {
		return append(append(body, request...), '\n')
	}
	return fmt.Appendf(body, `%s,"idempotency_key":"%d-%d"}`+"\n", request[:len(request)-1], l.number, l.leaf)
}

// present sends one consumer's lines, as a batch if there are several, and records their outcomes.
func (l *load) present(to *replica, lines []line) {
	path, body := "/verify", []byte(nil)
	if len(lines) > 1 {
		path = "/verify/batch"
	}
	for i := range lines {
		body = lines[i].appendTo(body)
	}
	call := now()
	status, answer := to.send(l.tokens[lines[0].consumer], "POST", path, body)
	ret, answers := now(), slices.Collect(bytes.Lines(answer))
	for i := range lines {
		a := attempt{leaf: lines[i].leaf, consumer: lines[i].consumer, keyed: lines[i].keyed, call: call, ret: never}
		outcome := ""
		if i < len(answers) && l.readVerdict(answers[i], status, &a) {
			a.ret, outcome = ret, string(cmp.Or(a.reason, "accepted"))
		}
		if lines[i].attempt = a; status != notSent {
			lines[i].record(a)
			l.count(outcome)
		}
	}
}

func (l *load) readVerdict(answer []byte, status int, a *attempt) bool {
	var verdict struct {
		ID       uuid.UUID  `json:"id"`
		Accepted bool       `json:"accepted"`
		Reason   api.Reason `json:"reason"`
		First    uuid.UUID  `json:"first_verdict_id"`
		Status   int        `json:"status"` // of a problem
	}
	err := json.Unmarshal(answer, &verdict)
	if err == nil && verdict.ID != uuid.Nil && verdict.Accepted == (verdict.Reason == accepted) {
		a.id = verdict.ID
		a.reason = verdict.Reason
		a.first = verdict.First
		// A batch line that repeats a verdict has this member besides the stored bytes.
		before, after, replayed := bytes.Cut(answer, []byte(`,"replayed":true`))
		a.replayed = replayed
		a.digest = digestOf(slices.Concat(before, after))
		return true
	}
	if cmp.Or(verdict.Status, status) != http.StatusServiceUnavailable {
		l.surprise("a verification", status, answer)
	}
	return false
}

func (l *load) surprise(what string, status int, answer []byte) {
	l.locked(func() { l.surprises = append(l.surprises, fmt.Sprintf("%s got %d %.300s", what, status, answer)) })
}

// do sends a request that is not a verification, and reports whether it was answered.
func (l *load) do(to *replica, outcome, method, path string, body any) (answer []byte, answered bool) {
	var sent []byte
	if body != nil {
		sent = issuertest.JSON(body)
	}
	status, answer := to.send(l.adminToken, method, path, sent)
	if status == notSent {
		return nil, false
	}
	if answered = status/100 == 2; !answered {
		if outcome = ""; status != http.StatusServiceUnavailable {
			l.surprise(method+" "+path, status, answer)
		}
	}
	l.count(outcome)
	return answer, answered
}

// readBack fetches the verdict that an attempt was answered with.
func (l *load) readBack(from *replica, a attempt) (answered bool) {
	answer, answered := l.do(from, "verdict read", "GET", "/verdicts/"+a.id.String(), nil)
	var stored attempt
	if answered && (!l.readVerdict(answer, http.StatusOK, &stored) || stored.id != a.id || stored.reason != a.reason) {
		l.surprise("reading"+a.String(), http.StatusOK, answer)
	}
	return answered
}
