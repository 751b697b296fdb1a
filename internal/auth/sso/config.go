package sso

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/auth"
	"github.com/verifierd/verifierd/internal/auth/jwkset"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
)

const (
	defaultLifetime = 8 * time.Hour
	minLifetime     = time.Minute
	maxLifetime     = 12 * time.Hour
)

// Config holds the settings for single sign-on. docs/identity.md describes each.
type Config struct {
	Issuer           string `json:"issuer"`
	ClientID         string `json:"client_id"`
	ClientSecretFile string `json:"client_secret_file"`
	CAFile           string `json:"ca_file"`
	// URL is the verifier's address as browsers see it.
	URL       string   `json:"url"`
	Scopes    []string `json:"scopes"`
	NameClaim string   `json:"name_claim"`
	Roles     []Rule   `json:"roles"`
	// SessionLifetime is a duration, such as 8h.
	SessionLifetime string `json:"session_lifetime"`
	// TokenSignIn is true if it is nil.
	TokenSignIn *bool `json:"token_sign_in"`
}

// A Rule gives a role to everyone whose claim is the value, or is a list that holds the value.
type Rule struct {
	Role  api.Role `json:"role"`
	Claim string   `json:"claim"`
	Value string   `json:"value"`
}

// ReadConfig reads the file that a setting names. Paths in it are relative to the file.
func ReadConfig(setting, path string) (*Config, error) {
	return textfile.ParseSetting(setting, path, func(text []byte) (*Config, error) {
		config, err := yamlfile.Parse[Config](text)
		if err != nil {
			return nil, err
		}
		for _, file := range []*string{&config.ClientSecretFile, &config.CAFile} {
			if *file != "" && !filepath.IsAbs(*file) {
				*file = filepath.Join(filepath.Dir(path), *file)
			}
		}
		return &config, config.check()
	})
}

func (c *Config) check() error {
	if err := cmp.Or(registry.CheckURL("issuer", c.Issuer), registry.CheckURL("url", c.URL)); err != nil {
		return err
	}
	if address, _ := url.Parse(c.URL); strings.Trim(address.Path, "/") != "" || strings.ContainsAny(c.URL, "?#") {
		return errors.New("url must have no path, as in https://verifierd.example.com")
	}
	if c.ClientID == "" {
		return errors.New("client_id is missing")
	}
	if len(c.Roles) == 0 {
		return errors.New("roles must have a rule, or nobody could sign in")
	}
	for i, rule := range c.Roles {
		if err := auth.CheckRole(rule.Role); err != nil {
			return fmt.Errorf("roles[%d]: %w", i, err)
		}
		if rule.Claim == "" || rule.Value == "" {
			return fmt.Errorf("roles[%d] needs a claim and a value", i)
		}
	}
	_, err := c.lifetime()
	return err
}

func (c *Config) lifetime() (time.Duration, error) {
	if c.SessionLifetime == "" {
		return defaultLifetime, nil
	}
	lifetime, err := time.ParseDuration(c.SessionLifetime)
	if err != nil || lifetime < minLifetime || lifetime > maxLifetime {
		return 0, errors.New("session_lifetime must be a duration from 1m to 12h")
	}
	return lifetime, nil
}

// readFiles returns the client's secret and the provider's CA. Each is empty if it has no file.
func (c *Config) readFiles() (secret, certificates string, err error) {
	if c.ClientSecretFile != "" {
		secret, err = textfile.ParseSetting("client_secret_file", c.ClientSecretFile, func(text []byte) (string, error) {
			return textfile.ParseToken(string(text))
		})
		if err != nil {
			return "", "", err
		}
	}
	if c.CAFile == "" {
		return secret, "", nil
	}
	certificates, err = textfile.ParseSetting("ca_file", c.CAFile, jwkset.ParseCA)
	return secret, certificates, err
}
