package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/bench/workload"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

// A Load is bodies to post, each at most once with success.
type Load struct {
	Path        string
	Bodies      [][]byte
	Connections int
	// Token is the admin's by default.
	Token string
	// Want, if set, must occur in each answer as often as the body has Lines, or the run fails.
	Want  string
	Lines int
	// Retry, if set, is the pause after a 503, which otherwise fails the run.
	// The body is sent again unless all the others have been taken by then.
	Retry time.Duration
	// Until, if set, ends the load at that time even if bodies are left.
	Until time.Time
}

// What a Load may want.
const (
	Accepted = `"accepted":true`
	Rejected = `"accepted":false`
)

// Timings are how long requests took.
type Timings []time.Duration

// Percentile is zero if there are none.
func (t Timings) Percentile(p int) time.Duration {
	if len(t) == 0 {
		return 0
	}
	slices.Sort(t)
	return t[(len(t)-1)*p/100].Round(time.Microsecond)
}

// A Measurement adds up one or more runs of a load.
type Measurement struct {
	Verdicts       int
	Elapsed        time.Duration
	Answered, Shed Timings
	Usage          Usage
}

// Rate returns the verdicts a second.
func (m *Measurement) Rate() float64 { return float64(m.Verdicts) / m.Elapsed.Seconds() }

// Drive writes HTTP/1.1 straight to the sockets, since the load shares its cores with what it measures.
func (m *Measurement) Drive(server *Server, l Load) {
	var (
		next    atomic.Int64
		senders errgroup.Group
		mu      sync.Mutex
	)
	runtime.GC()
	before, start, end := server.Usage(), time.Now(), time.Now()
	for range l.Connections {
		senders.Go(func() error {
			s := newSender(server, &l)
			err := s.run(&next)
			mu.Lock()
			defer mu.Unlock()
			m.Verdicts += len(s.answered) * l.Lines
			m.Answered, m.Shed = append(m.Answered, s.answered...), append(m.Shed, s.shed...)
			if s.last.After(end) {
				end = s.last
			}
			return err
		})
	}
	must.Do(senders.Wait())
	m.Elapsed += end.Sub(start)
	m.Usage.add(before, server.Usage())
}

// A sender is one connection of a load.
type sender struct {
	*Load
	host, head string

	conn    net.Conn
	reader  *bufio.Reader
	request []byte
	answer  bytes.Buffer

	answered, shed Timings
	last           time.Time // when the last answer came
}

func newSender(server *Server, l *Load) *sender {
	s := &sender{Load: l, host: strings.TrimPrefix(server.URL, "http://")}
	s.head = "POST " + l.Path + " HTTP/1.1\r\nHost: " + s.host + "\r\nAuthorization: Bearer " + cmp.Or(l.Token, server.Token) + "\r\nContent-Length: %d\r\n\r\n"
	return s
}

func (s *sender) run(next *atomic.Int64) error {
	defer s.hangUp()
	for i := int(next.Add(1)) - 1; i < len(s.Bodies) && (s.Until.IsZero() || time.Now().Before(s.Until)); {
		status, took, err := s.post(s.Bodies[i])
		if err == nil && status == http.StatusServiceUnavailable && s.Retry > 0 {
			s.shed = append(s.shed, took)
			time.Sleep(s.Retry)
			if int(next.Load()) >= len(s.Bodies) {
				return nil
			}
			continue
		}
		if err := cmp.Or(err, s.checkAnswer(status)); err != nil {
			return err
		}
		s.answered = append(s.answered, took)
		i = int(next.Add(1)) - 1
	}
	return nil
}

func (s *sender) checkAnswer(status int) error {
	if s.Want != "" && bytes.Count(s.answer.Bytes(), []byte(s.Want)) != s.Lines {
		return fmt.Errorf("wanted %s, but got %d: %.500s", s.Want, status, s.answer.Bytes())
	}
	return nil
}

func (s *sender) post(body []byte) (status int, took time.Duration, err error) {
	if s.conn == nil {
		s.conn, err = net.Dial("tcp", s.host)
		if err != nil {
			return 0, 0, err
		}
		s.reader = bufio.NewReader(s.conn)
	}
	s.request = fmt.Appendf(s.request[:0], s.head, len(body))
	start := time.Now()
	if _, err := (&net.Buffers{s.request, body}).WriteTo(s.conn); err != nil {
		return 0, 0, err
	}
	response, err := http.ReadResponse(s.reader, nil)
	if err != nil {
		return 0, 0, err
	}
	s.answer.Reset()
	_, err = s.answer.ReadFrom(response.Body)
	s.last = time.Now()
	if response.Close {
		defer s.hangUp()
	}
	return response.StatusCode, s.last.Sub(start), errors.Join(err, response.Body.Close())
}

func (s *sender) hangUp() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// Pin pins count new deployers.
func (s *Server) Pin(count int) workload.Deployers { return s.PinAll(workload.NewDeployers(count)) }

// PinAll pins deployers, 10,000 to a request, and returns them.
func (s *Server) PinAll(deployers workload.Deployers) workload.Deployers {
	for some := range slices.Chunk(deployers.Facts().Keys, 10_000) {
		var keys api.ApplyKeys
		for _, key := range some {
			keys.Keys = append(keys.Keys, api.PinKey{Deployer: key.Deployer, PublicKey: []byte(strconv.Quote(key.PublicKey.String()))})
		}
		must.Do(s.Call("POST", "/admin/keys/apply", &keys, io.Discard))
	}
	return deployers
}
