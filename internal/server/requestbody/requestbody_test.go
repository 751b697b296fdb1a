package requestbody_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/requestbody"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func gzipped(body []byte) []byte {
	var out bytes.Buffer
	encoder := gzip.NewWriter(&out)
	must.Get(encoder.Write(body))
	must.Do(encoder.Close())
	return out.Bytes()
}

// read reads a body under a gate of its own, and tells use how much memory it holds.
func read(sent io.Reader, encoding string, limit int64, use func(body []byte, held int64)) error {
	gate := admission.New(admission.Limits{})
	ticket := must.Get(gate.Enter(context.Background(), "caller", admission.Submit))
	defer ticket.Leave()
	request := httptest.NewRequest("POST", "/", sent)
	request.Header.Set("Content-Encoding", encoding)
	body, err := requestbody.Open(httptest.NewRecorder(), request, requestbody.Limits{What: "a request", Bytes: limit, Timeout: time.Hour})
	if err != nil {
		return err
	}
	return body.Use(ticket, func(body []byte) error {
		use(body, gate.Usage().BodyBytes)
		return nil
	})
}

func isKind(err error, kind errkind.Kind) bool {
	known, ok := errkind.Of(err)
	return ok && known.Kind == kind
}

func TestABodyIsReadWholeAndChargedForItsDecodedSize(t *testing.T) {
	const limit = 4 * admission.SmallBody
	rapid.Check(t, func(t *rapid.T) {
		size := max(0, rapid.IntRange(0, 5).Draw(t, "pieces")*admission.SmallBody+rapid.IntRange(-2, 2).Draw(t, "offset"))
		want := bytes.Repeat([]byte("1234567"), size)[:size]
		encoded := want
		encoding := rapid.SampledFrom([]string{"", "gzip"}).Draw(t, "encoding")
		if encoding == "gzip" {
			encoded = gzipped(want)
		}
		var sent io.Reader = bytes.NewReader(encoded)
		if rapid.Bool().Draw(t, "chunked") {
			sent = iotest.DataErrReader(sent)
		}
		used := false
		err := read(sent, encoding, limit, func(body []byte, held int64) {
			used = true
			if !bytes.Equal(body, want) || held > int64(size) || held < int64(size-admission.SmallBody) {
				t.Fatalf("read %d bytes of %d, and held %d", len(body), size, held)
			}
		})
		if used != (size <= limit) || !used && !isKind(err, errkind.TooLarge) {
			t.Fatalf("%d bytes gave %v", size, err)
		}
	})
}

func TestABodyThatBreaksOffAtTheEndOfAPieceIsRefused(t *testing.T) {
	cut := io.MultiReader(bytes.NewReader(make([]byte, admission.SmallBody)), iotest.ErrReader(io.ErrUnexpectedEOF))
	err := read(iotest.DataErrReader(cut), "", 1<<20, func([]byte, int64) { t.Error("a part of the body was used") })
	if !isKind(err, errkind.Invalid) {
		t.Errorf("got %v", err)
	}
}

func TestCompressedBytesThatDecodeToNothingAreLimited(t *testing.T) {
	err := read(bytes.NewReader(bytes.Repeat(gzipped(nil), 1000)), "gzip", 4<<10, func([]byte, int64) {})
	if !isKind(err, errkind.TooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestAPauseBetweenReadsIsNotHeldAgainstTheSender(t *testing.T) {
	const timeout = time.Second
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := must.Get(requestbody.Open(w, r, requestbody.Limits{What: "a request", Bytes: 1 << 20, Timeout: timeout}))
		_, first := io.CopyN(io.Discard, body, 1)
		time.Sleep(timeout + timeout/10) // as in a wait for memory
		_, rest := io.Copy(io.Discard, body)
		if err := errors.Join(first, rest); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	response := must.Get(http.Post(server.URL, "", bytes.NewReader(make([]byte, 2*admission.SmallBody)))) //nolint:bodyclose // it is closed below
	must.Do(response.Body.Close())
}

// BenchmarkAtTheLimit measures the reading of the largest batch, and the refusal of a gzip
// body that decodes to more.
func BenchmarkAtTheLimit(b *testing.B) {
	over := make([]byte, api.MaxBatchBytes+1)
	for _, c := range []struct {
		name, encoding string
		sent           []byte
		refused        bool
	}{
		{"plain", "", over[1:], false},
		{"gzip", "gzip", gzipped(over[1:]), false},
		{"gzip-over", "gzip", gzipped(over), true},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := read(bytes.NewReader(c.sent), c.encoding, api.MaxBatchBytes, func([]byte, int64) {}); (err != nil) != c.refused {
					b.Fatalf("got the error %v", err)
				}
			}
		})
	}
}
