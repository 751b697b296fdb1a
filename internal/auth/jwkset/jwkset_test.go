package jwkset_test

import (
	"testing"

	"github.com/verifierd/verifierd/internal/auth/jwkset"
)

const ed25519Key = `{"kty":"OKP","crv":"Ed25519","x":"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"`

func TestKeysThatCannotCheckASignatureAreSkipped(t *testing.T) {
	keys, err := jwkset.Parse([]byte(`{"keys":[{"kty":"new"},` + ed25519Key + `,"use":"enc"},` + ed25519Key + `,"kid":"good"}]}`))
	if err != nil || len(keys) != 1 || keys[0].KeyID != "good" {
		t.Errorf("got %v, %v", keys, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"keys":[` + ed25519Key + `},{"kty":"RSA","n":"AQAB","e":"AQAB"}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		keys, err := jwkset.Parse(text)
		if (err == nil) != (len(keys) > 0) {
			t.Fatalf("got %d keys and %v", len(keys), err)
		}
		for _, key := range keys {
			if !key.IsPublic() {
				t.Fatalf("got a %T", key.Key)
			}
		}
	})
}
