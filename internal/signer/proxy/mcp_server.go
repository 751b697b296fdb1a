package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/verifierd/verifierd/receipt"
)

const (
	sessionHeader = "Mcp-Session-Id"

	// briefTimeout limits a message that asks the server for no work.
	briefTimeout = 10 * time.Second
	// versionLifetime is how long a server's version is trusted outside a session.
	versionLifetime = time.Minute
)

// An mcpServer makes the proxy's requests to one MCP server, and remembers its version.
type mcpServer struct {
	proxy    *Proxy
	upstream *upstream

	latest atomic.Pointer[serverVersion]
	asking sync.Mutex // Parallel calls share one request for the version.
}

type serverVersion struct {
	name      string
	learnedAt time.Time
}

func (s *mcpServer) send(ctx context.Context, method string, header http.Header, body []byte) (*http.Response, *mcpAnswer, error) {
	header = header.Clone()
	header.Set("Accept", "application/json, "+eventStreamType)
	header.Set("Content-Type", "application/json")
	preventResending(header)
	response, err := s.upstream.send(ctx, method, s.upstream.url.String(), header, body)
	if err != nil {
		return nil, nil, toolFailed(err)
	}
	answer := &mcpAnswer{status: response.StatusCode, header: pickHeaders(response.Header, sessionHeader, "Www-Authenticate", "Retry-After")}
	return response, answer, nil
}

// notify sends a message that has no response, or the DELETE that ends a session.
func (s *mcpServer) notify(ctx context.Context, method string, header http.Header, body []byte) (*mcpAnswer, error) {
	ctx, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	response, answer, err := s.send(ctx, method, header, body)
	if err != nil {
		return nil, err
	}
	response.Body.Close()
	return answer, nil
}

// call makes a call and waits for its response. Nothing else that the server sends is kept.
func (s *mcpServer) call(ctx context.Context, header http.Header, request *rpcRequest) (*mcpAnswer, error) {
	// The request outlives ctx only after its response has arrived: see finishStream.
	requestCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	response, answer, err := s.send(requestCtx, http.MethodPost, header, encodeMCPMessage(request)) //nolint:bodyclose // finishStream closes it
	if err != nil {
		cancel()
		return nil, err
	}
	defer func() { go finishStream(response.Body, cancel) }()

	var message *serverMessage
	switch {
	case response.StatusCode == http.StatusNotFound && header.Get(sessionHeader) != "":
		return answer, nil // By this bare status a client knows that its session has ended.
	case response.StatusCode == http.StatusOK && isEventStream(response.Header):
		message, err = s.awaitResponse(ctx, header, response.Body)
	default:
		message, err = s.readMessage(response)
	}
	if response.StatusCode >= http.StatusBadRequest {
		// A transport's error has no id, and often is not JSON-RPC at all.
		if err == nil && message.Error.Kind() == '{' {
			answer.failure = message.Error
		}
		return answer, nil
	}
	if err == nil && (response.StatusCode != http.StatusOK || !message.answers(request.ID)) {
		err = fmt.Errorf("the reply, with status %d, is not a response to this call", response.StatusCode)
	}
	if err != nil {
		return nil, toolFailed(err)
	}
	if message.Error.Kind() == '{' {
		answer.failure = message.Error
		return answer, nil
	}
	answer.result = message.Result
	s.noteVersion(request.Method, answer.result)
	return answer, nil
}

// finishStream gives a server a moment to end its stream, so that the connection can be reused.
func finishStream(body io.ReadCloser, cancel context.CancelFunc) {
	defer cancel()
	defer body.Close()
	defer time.AfterFunc(time.Second, cancel).Stop()
	_, _ = io.CopyN(io.Discard, body, 4<<10)
}

// A serverMessage is a response, or a request or a notification if it has a method.
type serverMessage struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Result jsontext.Value `json:"result"`
	Error  jsontext.Value `json:"error"`
}

func (m *serverMessage) answers(id jsontext.Value) bool {
	got, want := slices.Clone(m.ID), slices.Clone(id)
	isSameID := got.Canonicalize() == nil && want.Canonicalize() == nil && slices.Equal(got, want)
	return isSameID && m.Method == "" && (m.Result.Kind() == '{') != (m.Error.Kind() == '{')
}

func (s *mcpServer) readMessage(response *http.Response) (*serverMessage, error) {
	body, err := s.proxy.readResponse(response)
	if err != nil {
		return nil, err
	}
	message := new(serverMessage)
	return message, json.Unmarshal(body, message)
}

// awaitResponse returns the first response in a stream. It drops the server's notifications,
// and answers the server's requests itself, because the agent must get no unrecorded content.
func (s *mcpServer) awaitResponse(ctx context.Context, header http.Header, stream io.Reader) (*serverMessage, error) {
	events := newEventReader(stream, s.proxy.limits.BodyBytes)
	for {
		data, err := events.next()
		if errors.Is(err, io.EOF) {
			return nil, errors.New("the stream ended before the response")
		}
		if err != nil {
			return nil, err
		}
		message := new(serverMessage)
		if err := json.Unmarshal(data, message); err != nil {
			return nil, fmt.Errorf("an event is not a JSON-RPC message: %w", err)
		}
		if message.Method == "" {
			return message, nil
		}
		if message.ID == nil {
			continue
		}
		outcome := fmt.Sprintf(`"error":{"code":%d,"message":"the client's proxy takes no requests"}`, codeMethodNotFound)
		if message.Method == "ping" {
			outcome = `"result":{}`
		}
		reply := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,%s}`, []byte(message.ID), outcome)
		if _, err := s.notify(ctx, http.MethodPost, header, reply); err != nil {
			return nil, err
		}
	}
}

// version returns the version that the server gave last.
func (s *mcpServer) version() string {
	if latest := s.latest.Load(); latest != nil {
		return latest.name
	}
	return unknownVersion
}

// noteVersion remembers the version in a result. Servers give it in the result of initialize
// or, in the stateless revisions of MCP, in the _meta of any result.
func (s *mcpServer) noteVersion(method string, result jsontext.Value) {
	info := member(result, "_meta", mcp.MetaKeyServerInfo)
	if method == methodInitialize {
		info = member(result, "serverInfo")
	}
	if info == nil {
		return
	}
	name := stringMember(info, "version")
	if receipt.CheckName(name) != nil {
		name = unknownVersion
	}
	s.latest.Store(&serverVersion{name: name, learnedAt: time.Now()})
}

// refreshVersion asks the server for its version before a call, unless that is known. It may
// not be, because the agent connected before the proxy restarted, or skipped server/discover.
// Without a session, nothing else would show that the server has been replaced.
func (s *mcpServer) refreshVersion(ctx context.Context, callHeader http.Header, call *rpcRequest) {
	s.asking.Lock()
	defer s.asking.Unlock()
	before := s.latest.Load()
	if before != nil && (time.Since(before.learnedAt) < versionLifetime || callHeader.Get(sessionHeader) != "" && before.name != unknownVersion) {
		return
	}
	probeCtx, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	header := callHeader.Clone()
	for name := range header {
		if strings.HasPrefix(name, "Mcp-") && name != "Mcp-Protocol-Version" {
			delete(header, name)
		}
	}
	request := versionRequest(header, call)
	answer, err := s.call(probeCtx, header, request)
	if err == nil && answer.header.Get(sessionHeader) != "" {
		header.Set(sessionHeader, answer.header.Get(sessionHeader))
		_, _ = s.notify(probeCtx, http.MethodDelete, header, nil) // The server may keep the session instead.
	}
	if ctx.Err() == nil {
		s.latest.CompareAndSwap(before, &serverVersion{name: unknownVersion, learnedAt: time.Now()})
	}
}

// versionRequest returns the request that asks for a server's version in the revision of MCP
// that a call uses, and adds its headers.
func versionRequest(header http.Header, call *rpcRequest) *rpcRequest {
	id := jsontext.Value(`"version"`)
	if revision := member(call.Params, "_meta", mcp.MetaKeyProtocolVersion); revision != nil {
		header.Set("Mcp-Method", methodDiscover)
		params := fmt.Appendf(nil, `{"_meta":{%q:%s,%q:{}}}`, mcp.MetaKeyProtocolVersion, []byte(revision), mcp.MetaKeyClientCapabilities)
		return &rpcRequest{ID: id, Method: methodDiscover, Params: params}
	}
	header.Del("Mcp-Protocol-Version")
	const params = `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"attest proxy","version":"1"}}`
	return &rpcRequest{ID: id, Method: methodInitialize, Params: jsontext.Value(params)}
}
