package keys_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/verifierd/verifierd/internal/signer/keys"
)

func TestVaultSettingsAreCheckedBeforeAnyRequest(t *testing.T) {
	for _, reference := range []string{"transit/acme", "acme@1", "transit/acme@0", "transit/../sys/acme@1", "transit/acme?x@1", "hvs.secret"} {
		wantRefused(t, keys.Settings{Key: "vault:" + reference}, "MOUNT/NAME@VERSION")
	}
	// There is no token, so even an address that wrongly passed would not be called.
	for address, cause := range map[string]string{
		"":                                "VAULT_ADDR must be a URL",
		"https://me:secret@vault.invalid": "no user",
		"http://vault.invalid":            "must use https",
		"https://vault.invalid":           "no Vault token",
	} {
		t.Setenv("VAULT_ADDR", address)
		wantRefused(t, keys.Settings{Key: "vault:team/transit/acme@1"}, cause)
	}
}

func TestAVaultTokenIsReadLikeAnyOther(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get("X-Vault-Token"); token != "secret" {
			t.Errorf("Vault got the token %q", token)
		}
		w.WriteHeader(http.StatusNotFound)
	}))
	defer server.Close()
	settings := keys.Settings{Key: "vault:transit/acme@1"}
	t.Setenv("VAULT_ADDR", server.URL)
	t.Setenv("VAULT_TOKEN", `"secret"`)
	wantRefused(t, settings, "no such key")
	t.Setenv("VAULT_TOKEN_FILE", write(t, "'secret'\r\n"))
	wantRefused(t, settings, "no such key")

	// A file name that failed to load must not fall back on the other token.
	t.Setenv("VAULT_TOKEN_FILE", "")
	wantRefused(t, settings, "VAULT_TOKEN_FILE")
}

func TestAVaultRedirectIsNotFollowed(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer elsewhere.Close()
	standby := httptest.NewServer(http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))
	defer standby.Close()
	t.Setenv("VAULT_ADDR", standby.URL)
	t.Setenv("VAULT_TOKEN", "secret")
	wantRefused(t, keys.Settings{Key: "vault:transit/acme@1"}, "redirect")
}
