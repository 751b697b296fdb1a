package sso_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/internal/auth/sso"
	"github.com/verifierd/verifierd/internal/testkit/must"
)

func TestTheManualsConfigurationLoadsAndMistakesInItAreNamed(t *testing.T) {
	manual := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(must.Get(os.ReadFile("../../../docs/identity.md")))[1]
	dir := t.TempDir()
	must.Do(os.WriteFile(filepath.Join(dir, "client-secret"), []byte("secret\r\n"), 0o600))
	load := func(text string) (*sso.Client, error) {
		path := filepath.Join(dir, "sso.yaml")
		must.Do(os.WriteFile(path, []byte(text), 0o600))
		config, err := sso.ReadConfig("--sso-config", path)
		if err != nil {
			return nil, err
		}
		return sso.New(config, time.Now, slog.Default())
	}
	if client := must.Get(load(string(manual))); client.TokenSignIn || client.Lifetime != 8*time.Hour {
		t.Errorf("got %+v", client)
	}
	for _, c := range []struct{ old, new, want string }{
		{"https://login", "http://login", "issuer must be https"},
		{"verifierd.example.com", "verifierd.example.com/console", "no path"},
		{"role: admin", "role: root", "roles[0]"},
		{", value: on-call", "", "roles[1]"},
		{"client-secret", "missing", "client_secret_file"},
		{"token_sign_in", "token_signin", "token_signin"},
		{"token_sign_in: false", "session_lifetime: 30d", "session_lifetime"},
	} {
		if _, err := load(strings.Replace(string(manual), c.old, c.new, 1)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %q, got %v", c.new, err)
		}
	}
}
