package httpapi_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/audit/evidence"
	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func respell(t *testing.T, text []byte, member, number string) []byte {
	t.Helper()
	before := []byte(`"` + member + `":100`)
	if !bytes.Contains(text, before) {
		t.Fatalf("%s is not in %s", before, text)
	}
	return bytes.Replace(text, before, []byte(`"`+member+`":`+number), 1)
}

func TestANumberCannotBeRespeltAsAnother(t *testing.T) {
	s := newSite(t)
	leaf := s.root(Set("attributes.refund", 100), Set("max_children", 100))
	request := JSON(leaf.Request(Object{"expect.max_age_seconds": 100}))
	check := func(file []byte) error {
		parsed, err := evidence.Parse(file)
		if err == nil {
			_, err = parsed.Check(s.API.Translog.Key)
		}
		return err
	}
	evidenceOf := func(request any, want api.Reason) []byte {
		verdict := wantVerdict(s.billing, request, want)
		file := s.billing.Do("GET", "/verdicts/"+verdict.ID.String()+"/evidence", nil).Want(200).Body
		must.Do(check(file))
		return file
	}
	ofAccept := evidenceOf(request, accepted)
	ofMalformed := evidenceOf(leaf.Tampered(Set("nonce", 1)).Request(), api.MalformedReceipt)
	for _, number := range MisreadAs100() {
		for _, member := range []string{"refund", "max_children"} {
			evidenceOf(respell(t, request, member, number), api.MalformedReceipt)
			for _, file := range [][]byte{ofAccept, ofMalformed} {
				if err := check(respell(t, file, member, number)); !errors.Is(err, evidence.ErrReceipts) {
					t.Errorf("respelling %s in evidence gives %v", member, err)
				}
			}
		}
		wantProblem(t, s.billing.Do("POST", "/verify", respell(t, request, "max_age_seconds", number)), 400, "800 digits")
		if err := check(respell(t, ofAccept, "max_age_seconds", number)); !errors.Is(err, jsonnumber.ErrTooLong) {
			t.Errorf("respelling an input in evidence gives %v", err)
		}
	}
}

func TestABundleStillVerifiesAfterJSONB(t *testing.T) {
	s := newSite(t)
	leaf := s.root(Set("attributes.values", []float64{1e-300, 5e-324, 1e308, -1.7976931348623157e308, 0.1}))
	var respelt string
	must.Do(s.API.Reads.QueryRow(t.Context(), "SELECT $1::text::jsonb::text", string(JSON(leaf.Request()))).Scan(&respelt))
	wantVerdict(s.billing, []byte(respelt), accepted)
}
