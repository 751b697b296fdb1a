package httpapi_test

import (
	"bytes"
	"mime/multipart"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

const formType = "multipart/form-data; boundary=edge"

// form takes the names and contents of parts in turn.
func form(parts ...string) []byte {
	var body bytes.Buffer
	writer := multipart.NewWriter(&body)
	must.Do(writer.SetBoundary("edge"))
	for i := 0; i < len(parts); i += 2 {
		must.Do(writer.WriteField(parts[i], parts[i+1]))
	}
	must.Do(writer.Close())
	return body.Bytes()
}

func bundleOf(leaf *Receipt) string { return string(JSON(leaf.Request()["bundle"])) }

func (s *site) postForm(body []byte) *servertest.Reply {
	s.t.Helper()
	return s.billing.Do("POST", "/verify", body, "Content-Type", formType)
}

func TestAFormCarriesAnyBytesWhichAreKeptOnlyOnRequest(t *testing.T) {
	s := newSite(t)
	for _, output := range []string{"", "\xff\x00\r\n--edg\r\n", "\uFEFFtext\n", strings.Repeat("0123456789", 100_000)} {
		for _, retain := range []string{"true", "false"} {
			leaf := s.leaf(Releasing(output))
			bundle := "\uFEFF" + bundleOf(leaf) + "\r\n"
			wantVerdict(s.billing, form("bundle", bundle, "output", output+"\n", "retain", "true"), api.OutputMismatch, "Content-Type", formType)
			wantVerdict(s.billing, form("bundle", bundle, "output", output, "retain", "true", "expect", `{"deployer":"acme"}`), api.ExpectationFailed, "Content-Type", formType)
			s.postForm(form("output", output, "retain", retain, "bundle", bundle)).Want(200)

			var kept [][]byte
			must.Do(s.API.Reads.QueryRow(t.Context(), "SELECT array_agg(content) FROM contents WHERE receipt_id = decode($1, 'hex')", leaf.ID).Scan(&kept))
			if (len(kept) == 1 && string(kept[0]) == output) != (retain == "true") || len(kept) > 0 && retain == "false" {
				t.Errorf("with retain %s, kept %.40q of %.40q", retain, kept, output)
			}
		}
	}
}

func TestABadFormGetsAProblemAndSpendsNothing(t *testing.T) {
	s := newSite(t)
	leaf := s.leaf()
	bundle := bundleOf(leaf)
	with := func(parts ...string) []byte {
		return form(append([]string{"bundle", bundle, "output", leaf.Output}, parts...)...)
	}
	whole := with("expect", `{"deployer":"acme"}`)
	for _, end := range []string{"signature_hex", "answer", `name="expect"`, "--\r\n"} {
		wantProblem(t, s.postForm(whole[:bytes.LastIndex(whole, []byte(end))]), 400, "cut short")
	}
	for detail, body := range map[string][]byte{
		"given twice":              with("output", leaf.Output),
		"duplicate":                with("bundle", bundle),
		`unknown member "expects"`: with("expects", "{}"),
		`"retain" must hold JSON`:  with("retain", `true,"expect":{}`),
		"not 2":                    with("output_base64", `""`),
		"bundle is missing":        form("output", leaf.Output),
	} {
		wantProblem(t, s.postForm(body), 400, detail)
	}
	wantProblem(t, s.billing.Do("POST", "/verify", with(), "Content-Type", "multipart/form-data"), 400, "boundary")
	wantProblem(t, s.announce("/verify", formType, 2*api.MaxOutputBytes), 413, "1024 MiB")
	s.postForm(with()).Want(200)
}

func TestAnOutputTooLargeToRetainCanStillBeVerified(t *testing.T) {
	s := newSite(t)
	output := strings.Repeat("a", api.MaxBodyBytes+1)
	leaf := s.leaf(Releasing(output))
	wantProblem(t, s.postForm(form("bundle", bundleOf(leaf), "output", output, "retain", "true")), 413, "retained")
	s.postForm(form("bundle", bundleOf(leaf), "output", output)).Want(200)
}
