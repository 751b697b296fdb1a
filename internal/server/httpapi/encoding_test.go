package httpapi_test

import (
	"bytes"
	"compress/gzip"
	"slices"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

const encodingHeader = "Content-Encoding"

func gzipped(body []byte) []byte {
	var out bytes.Buffer
	encoder := gzip.NewWriter(&out)
	must.Get(encoder.Write(body))
	must.Do(encoder.Close())
	return out.Bytes()
}

func TestEveryKindOfBodyMayBeCompressed(t *testing.T) {
	s := newSite(t)
	for _, encoding := range []string{"gzip", "GZIP", "x-gzip"} {
		wantVerdict(s.billing, gzipped(JSON(s.leaf().Request())), accepted, encodingHeader, encoding)
	}
	wantVerdict(s.billing, s.leaf().Request(), accepted, encodingHeader, "identity")

	leaf := s.leaf()
	wantVerdict(s.billing, gzipped(form("bundle", bundleOf(leaf), "output", leaf.Output)), accepted, encodingHeader, "gzip", "Content-Type", formType)

	// Files that are compressed one by one and then joined are one gzip stream.
	joined := slices.Concat(gzipped(ndjson(s.leaf().Request())), gzipped(ndjson(s.leaf().Request())))
	if got := outcomesOf(t, s.billing.Do("POST", "/verify/batch", joined, encodingHeader, "gzip")); !slices.Equal(got, []string{"ok", "ok"}) {
		t.Errorf("the batch got %q", got)
	}
	s.Admin.Do("POST", "/admin/keys", gzipped(JSON(pinning(s.NewKey("crux")))), encodingHeader, "gzip").Want(201)
}

func TestABodyThatCannotBeDecodedSpendsNothing(t *testing.T) {
	s := newSite(t)
	leaf := s.leaf()
	plain := JSON(leaf.Request())
	for contentType, body := range map[string][]byte{
		"application/json": gzipped(plain),
		formType:           gzipped(form("bundle", bundleOf(leaf), "output", leaf.Output)),
	} {
		wrongChecksum := bytes.Clone(body)
		wrongChecksum[len(body)-8] ^= 1
		for _, bad := range [][]byte{plain, body[:len(body)-1], body[:len(body)/2], wrongChecksum} {
			wantProblem(t, s.billing.Do("POST", "/verify", bad, encodingHeader, "gzip", "Content-Type", contentType), 400, "gzip")
		}
	}
	for _, encoding := range []string{"br", "deflate", "gzip, gzip"} {
		reply := s.billing.Do("POST", "/verify", plain, encodingHeader, encoding)
		wantProblem(t, reply, 415, encoding)
		if got := reply.Header.Get("Accept-Encoding"); got != "gzip" {
			t.Errorf("Accept-Encoding is %q", got)
		}
	}
	wantVerdict(s.billing, plain, accepted)
}

func TestTheLimitIsOnTheDecodedSize(t *testing.T) {
	s := newSite(t)
	body := JSON(s.leaf().Request())
	body = append(body, bytes.Repeat([]byte(" "), api.MaxBodyBytes+1-len(body))...)
	wantProblem(t, s.billing.Do("POST", "/verify", gzipped(body), encodingHeader, "gzip"), 413, "16 MiB once it is decompressed")
	wantVerdict(s.billing, gzipped(body[:api.MaxBodyBytes]), accepted, encodingHeader, "gzip")
}
