package overload_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func startLimited(t *testing.T, edit func(*admission.Limits)) *servertest.Server {
	return servertest.Start(t, func(c *server.Config) {
		c.Admission = admission.DefaultLimits
		c.Admission.ReadTimeout = time.Hour
		edit(&c.Admission)
	})
}

func awaitUsage(t *testing.T, s *servertest.Server, requests, bodyBytes int64) {
	t.Helper()
	await(t, fmt.Sprintf("%d requests hold %d bytes", requests, bodyBytes), func() bool {
		usage := s.API.Gate.Usage()
		return usage.Requests == requests && usage.BodyBytes == bodyBytes && usage.WorkBytes == 0
	})
}

func TestACallerWithItsShareInUseIsShedAndNobodyElseIs(t *testing.T) {
	s := startLimited(t, func(l *admission.Limits) { l.Requests = 8 })
	signer, quiet := s.Admin.Pin("acme"), s.Admin.Enrol("quiet", api.RoleConsumer)
	awaitUsage(t, s, 0, 0)
	var stalled []upload
	for range 4 {
		stalled = append(stalled, begin(s.Admin, "/verify", length(100)))
	}
	awaitUsage(t, s, 4, 0)

	body := request(t, signer)
	refusal := s.Admin.Do("POST", "/verify", body).Want(http.StatusServiceUnavailable)
	if refusal.Header.Get("Retry-After") != "1" || !bytes.Contains(refusal.Body, []byte("nothing was spent")) {
		t.Errorf("the refusal has the headers %v and the body %s", refusal.Header, refusal.Body)
	}
	quiet.Do("POST", "/verify", request(t, signer)).Want(http.StatusOK)
	s.Admin.Do("GET", "/readyz", nil).Want(http.StatusOK)
	other := s.Admin.Pin("bolt")
	s.Admin.Do("POST", "/admin/keys/"+other.KeyID().String()+"/revoke", api.RevokeKey{Reason: "stolen"}).Want(http.StatusOK)

	large := begin(s.Admin, "/verify", length(api.MaxBodyBytes))
	must.Get(large.Write(make([]byte, api.MaxBodyBytes)))
	large.want(t, http.StatusServiceUnavailable)

	for _, u := range stalled {
		_ = u.Close()
	}
	awaitUsage(t, s, 0, 0)
	s.Admin.Do("POST", "/verify", body).Want(http.StatusOK) // being shed spent nothing
}

// awaitBodyBytes waits until the requests hold what they have sent, give or take the
// buffers that their in-flight slots cover.
func awaitBodyBytes(t *testing.T, s *servertest.Server, requests, sentByEach int64) {
	t.Helper()
	await(t, fmt.Sprintf("%d requests each hold about %d bytes", requests, sentByEach), func() bool {
		usage := s.API.Gate.Usage()
		return usage.Requests == requests && usage.BodyBytes >= requests*(sentByEach-2*admission.SmallBody) && usage.BodyBytes <= requests*sentByEach
	})
}

func TestSlowUploadsHoldOnlyWhatTheyHaveSent(t *testing.T) {
	const sent = 4*admission.SmallBody + 1000
	padding := strings.Repeat(" ", sent)
	const form = "Content-Type: multipart/form-data; boundary=b"
	part := "--b\r\nContent-Disposition: form-data; name=%s\r\n\r\n" + padding[len("bundle"):]
	for name, start := range map[string]func(*servertest.Caller){
		"of a stated length": func(c *servertest.Caller) {
			must.Get(io.WriteString(begin(c, "/verify/batch", length(api.MaxBatchBytes)), padding))
		},
		"in chunks": func(c *servertest.Caller) {
			must.Get(fmt.Fprintf(begin(c, "/verify/batch", "Transfer-Encoding: chunked"), "%x\r\n%s\r\n", len(padding), padding))
		},
		"compressed": func(c *servertest.Caller) {
			encoder := gzip.NewWriter(begin(c, "/verify/batch", length(1<<20), "Content-Encoding: gzip"))
			must.Get(io.WriteString(encoder, padding))
			must.Do(encoder.Flush())
		},
		"of an output": func(c *servertest.Caller) {
			must.Get(fmt.Fprintf(begin(c, "/verify", length(api.MaxOutputBytes), form), part, "output"))
		},
		"of a part": func(c *servertest.Caller) {
			must.Get(fmt.Fprintf(begin(c, "/verify", length(api.MaxOutputBytes), form), part, "bundle"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := startLimited(t, func(l *admission.Limits) { l.Wait = time.Millisecond })
			signer := s.Admin.Pin("acme")
			callers := []*servertest.Caller{s.Admin}
			for i := range 8 {
				slow := s.Admin.Enrol(fmt.Sprint("slow-", i), api.RoleConsumer)
				start(slow)
				start(slow)
				callers = append(callers, slow)
			}
			awaitBodyBytes(t, s, 16, sent)
			for _, caller := range callers {
				caller.Do("POST", "/verify", append(request(t, signer), padding...)).Want(http.StatusOK)
			}
		})
	}
}

func TestUploadsThatDoNotAllFitTakeTurns(t *testing.T) {
	const size = 1 << 20
	s := startLimited(t, func(l *admission.Limits) {
		l.BodyBytes = 4 * size
		l.Wait = 2 * time.Minute
	})
	signer := s.Admin.Pin("acme")
	var senders sync.WaitGroup
	for i := range 3 {
		caller := s.Admin.Enrol(fmt.Sprint("caller-", i), api.RoleConsumer)
		for range 6 {
			body := append(request(t, signer), strings.Repeat(" ", size)...)
			u := begin(caller, "/verify", length(len(body)))
			senders.Go(func() {
				for piece := range slices.Chunk(body, admission.SmallBody) {
					must.Get(u.Write(piece))
					time.Sleep(time.Millisecond) // so that the uploads overlap
				}
				u.want(t, http.StatusOK)
			})
		}
	}
	senders.Wait()
	awaitUsage(t, s, 0, 0)
}

func TestAnOutputTooLargeToKeepReleasesItsBodyMemory(t *testing.T) {
	s := startLimited(t, func(*admission.Limits) {})
	u := begin(s.Admin, "/verify", length(api.MaxOutputBytes), "Content-Type: multipart/form-data; boundary=b")
	must.Get(fmt.Fprintf(u, "--b\r\nContent-Disposition: form-data; name=output\r\n\r\n%s", make([]byte, 1<<20+1000)))
	awaitBodyBytes(t, s, 1, 1<<20+1000)
	must.Get(u.Write(make([]byte, api.MaxBodyBytes)))
	awaitUsage(t, s, 1, 0)
}

func TestASenderThatStallsOrTricklesTimesOut(t *testing.T) {
	// The same limit applies to writing the 408, so it must allow for a busy machine.
	s := startLimited(t, func(l *admission.Limits) { l.ReadTimeout = 2 * time.Second })
	begin(s.Admin, "/verify", length(1<<20)).want(t, http.StatusRequestTimeout)

	trickle := begin(s.Admin, "/verify", length(1<<20))
	go func() {
		for err := error(nil); err == nil; time.Sleep(20 * time.Millisecond) {
			_, err = trickle.Write([]byte(" "))
		}
	}()
	trickle.want(t, http.StatusRequestTimeout)
	awaitUsage(t, s, 0, 0)
}

func TestManyConnectionsOfOneCallerAreAllServed(t *testing.T) {
	// They queue for memory, and how long the last one waits depends on the machine.
	s := startLimited(t, func(l *admission.Limits) { l.Wait = 2 * time.Minute })
	signer := s.Admin.Pin("acme")
	var senders sync.WaitGroup
	start := make(chan struct{})
	for i := range 256 {
		var body io.Reader = bytes.NewReader(request(t, signer))
		if i%2 == 0 {
			body = io.MultiReader(body) // hides the length
		}
		senders.Go(func() {
			r := must.Get(http.NewRequest("POST", s.URL+"/verify", body))
			r.Header.Set("Authorization", "Bearer "+s.Admin.Token)
			<-start
			response := must.Get(http.DefaultClient.Do(r)) //nolint:bodyclose // it is closed below
			defer response.Body.Close()
			if response.StatusCode != http.StatusOK {
				t.Errorf("got %s: %s", response.Status, must.Get(io.ReadAll(response.Body)))
			}
		})
	}
	close(start)
	senders.Wait()
	awaitUsage(t, s, 0, 0)
}

func TestARevocationWhileTheBodyArrivesCounts(t *testing.T) {
	s := startLimited(t, func(*admission.Limits) {})
	other := s.Another()
	for _, path := range []string{"/inspect", "/inspect/batch", "/verify", "/verify/batch"} {
		signer := s.Admin.Pin("acme")
		body := request(t, signer)
		s.Admin.Do("POST", "/inspect", body).Want(http.StatusOK)
		awaitUsage(t, s, 0, 0)
		u := begin(s.Admin, path, length(len(body)))
		awaitUsage(t, s, 1, 0)
		other.Admin.Do("POST", "/admin/keys/"+signer.KeyID().String()+"/revoke", api.RevokeKey{Reason: "stolen"}).Want(http.StatusOK)
		must.Get(u.Write(body))
		status := http.StatusOK
		if path == "/verify" {
			status = http.StatusUnprocessableEntity
		}
		if answer := u.want(t, status); !strings.Contains(answer, string(api.KeyRevoked)) {
			t.Errorf("%s answered %s", path, answer)
		}
	}
}

func TestSharedRegistryReadsMissNoChangeAndUseOneConnection(t *testing.T) {
	s := servertest.Start(t)
	other, db := s.Another(), connect(t, s)
	stop := make(chan struct{})
	var flood sync.WaitGroup
	defer flood.Wait()
	defer close(stop)
	for range 16 {
		flood.Go(func() {
			for {
				select {
				case <-stop:
					return
				default:
					_, _ = s.API.Registry.Fresh(t.Context())
				}
			}
		})
	}
	for i := range 30 {
		id := other.Admin.Pin(fmt.Sprint("company-", i)).KeyID()
		if must.Get(s.API.Registry.Fresh(t.Context())).Key(id) == nil {
			t.Fatal("a fresh snapshot lacks a key that was pinned before")
		}
	}

	tx := must.Get(db.Begin(t.Context()))
	defer func() { _ = tx.Rollback(t.Context()) }()
	must.Get(tx.Exec(t.Context(), "LOCK registry_events"))
	const blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'registry_events'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
	await(t, "a read is blocked", func() bool { return count(t, db, blocked) > 0 })
	time.Sleep(50 * time.Millisecond) // for any others to arrive
	if n := count(t, db, blocked); n > 1 {
		t.Errorf("%d connections are reading the registry", n)
	}
}
