package main

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
)

// A relay stands for the network between two programs. It remembers the last POST, and
// can alter the next.
type relay struct {
	*httptest.Server
	target *url.URL

	mu   sync.Mutex // held during a POST
	next alteration
	last recording
}

// An alteration rewrites the bodies of one POST. A nil function leaves its body alone.
type alteration struct {
	request, response func(body string) string
}

// A recording is a POST as it was before any alteration.
type recording struct {
	path, request, response string
}

// newRelay starts a relay to an address. It runs until the program ends.
func newRelay(address string) *relay {
	r := &relay{target: &url.URL{Scheme: "http", Host: address}}
	r.Server = httptest.NewServer(r)
	return r
}

func (r *relay) alterNext(next alteration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next = next
}

func (r *relay) lastPost() recording {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	forward := httputil.NewSingleHostReverseProxy(r.target)
	forward.ErrorLog = log.New(io.Discard, "", 0) // A sender hangs up on a stream that it refuses.
	if request.Method != http.MethodPost {
		forward.ServeHTTP(w, request)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	alter := r.next
	r.next = alteration{}
	var sent, answered strings.Builder
	defer func() {
		r.last = recording{path: request.URL.RequestURI(), request: sent.String(), response: answered.String()}
	}()

	request.Body = intercept(request.Body, &sent, alter.request)
	request.ContentLength = -1
	forward.ModifyResponse = func(response *http.Response) error {
		response.Body = intercept(response.Body, &answered, alter.response)
		response.Header.Del("Content-Length")
		return nil
	}
	forward.ServeHTTP(w, request)
}

// intercept copies a body to a recording as it is read. To alter it, it waits for all of it.
func intercept(body io.ReadCloser, recording io.Writer, alter func(string) string) io.ReadCloser {
	content := io.TeeReader(body, recording)
	if alter != nil {
		whole, _ := io.ReadAll(content) // A broken body is passed on as far as it arrived.
		content = strings.NewReader(alter(string(whole)))
	}
	return struct {
		io.Reader
		io.Closer
	}{content, body}
}
