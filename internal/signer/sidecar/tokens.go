package sidecar

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// MinTokenLength is the length of the shortest token that is allowed, so that a
	// token cannot be guessed.
	MinTokenLength = 32

	// anyName, as the only item of a token's systems or tenants, lifts that limit.
	anyName = "*"
)

// Tokens are the bearer tokens that the local listener accepts, with their limits.
type Tokens struct {
	// byHash is keyed by the hash of each token, so that the time of a lookup reveals
	// nothing about a token.
	byHash map[receipt.Hash]*caller
}

// A caller is the holder of one token.
type caller struct {
	name             string
	tokenHash        receipt.Hash
	systems, tenants allowList
}

// An allowList is the names that a token may sign with.
type allowList []string

func (l allowList) allows(name string) bool { return l[0] == anyName || slices.Contains(l, name) }

// check refuses a list that is absent or empty. A template that failed to fill one in must
// not yield a token without limits.
func (l allowList) check() error {
	if len(l) == 0 || len(l) > 1 && slices.Contains(l, anyName) {
		return fmt.Errorf("must be a list of names, or [%q] for any", anyName)
	}
	for _, name := range l {
		if err := receipt.CheckName(name); err != nil {
			return fmt.Errorf("has a name that %w", err)
		}
	}
	return nil
}

// A tokenEntry is one item of a tokens file.
type tokenEntry struct {
	Name    string    `json:"name"`
	Token   string    `json:"token"`
	Systems allowList `json:"systems"`
	Tenants allowList `json:"tenants"`
}

// OneToken returns a single token that may sign as any system and tenant. It returns an
// error if the token is too short, or has characters that cannot be sent in a header.
func OneToken(token string) (*Tokens, error) {
	tokens := &Tokens{byHash: map[receipt.Hash]*caller{}}
	err := tokens.add(tokenEntry{Name: "default", Token: token, Systems: allowList{anyName}, Tenants: allowList{anyName}})
	if err != nil {
		return nil, err
	}
	return tokens, nil
}

// ParseTokens reads a tokens file, whose format is in docs/sidecar.md. Its errors never
// quote a token.
func ParseTokens(text []byte) (*Tokens, error) {
	var file struct {
		Tokens []tokenEntry `json:"tokens"`
	}
	if err := strictjson.Unmarshal(text, &file); err != nil {
		if errors.Is(err, strictjson.ErrUnknownMember) { // The member's name may be a token.
			return nil, errors.New(`there is an unknown member: write {"tokens": [{"name", "token", "systems", "tenants"}]}`)
		}
		return nil, err
	}
	if file.Tokens == nil {
		return nil, errors.New("tokens is missing")
	}
	tokens := &Tokens{byHash: map[receipt.Hash]*caller{}}
	names := map[string]bool{}
	for i, entry := range file.Tokens {
		if names[entry.Name] {
			return nil, fmt.Errorf("tokens.%d: an earlier token has the same name", i)
		}
		names[entry.Name] = true
		if err := tokens.add(entry); err != nil {
			return nil, fmt.Errorf("tokens.%d: %w", i, err)
		}
	}
	return tokens, nil
}

func (t *Tokens) add(entry tokenEntry) error {
	if err := receipt.CheckName(entry.Name); err != nil {
		return fmt.Errorf("name %w", err)
	}
	token, err := textfile.ParseToken(entry.Token)
	if err != nil {
		return err
	}
	if len(token) < MinTokenLength || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("the token must be %d or more ASCII characters, without spaces", MinTokenLength)
	}
	if err := entry.Systems.check(); err != nil {
		return fmt.Errorf("systems %w", err)
	}
	if err := entry.Tenants.check(); err != nil {
		return fmt.Errorf("tenants %w", err)
	}
	hash := receipt.Sum([]byte(token))
	if t.byHash[hash] != nil {
		return errors.New("an earlier entry has the same token")
	}
	t.byHash[hash] = &caller{name: entry.Name, tokenHash: hash, systems: entry.Systems, tenants: entry.Tenants}
	return nil
}

// Equal reports whether both have the same tokens, names and limits.
func (t *Tokens) Equal(other *Tokens) bool {
	return maps.EqualFunc(t.byHash, other.byHash, func(a, b *caller) bool {
		return a.name == b.name && slices.Equal(a.systems, b.systems) && slices.Equal(a.tenants, b.tenants)
	})
}

// authenticate returns the holder of a request's bearer token, or a 401 problem.
func (t *Tokens) authenticate(r *http.Request) (*caller, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if holder := t.byHash[receipt.Sum([]byte(token))]; holder != nil && strings.EqualFold(scheme, "Bearer") {
		return holder, nil
	}
	if strings.ContainsAny(token, "\"'\uFEFF") {
		return nil, api.Problemf(http.StatusUnauthorized, "the token is not known, and has a quotation mark or a byte-order mark: send the token alone")
	}
	return nil, api.Problemf(http.StatusUnauthorized, "send the sidecar's token as Authorization: Bearer <token>")
}

// mayActAs returns a 403 problem unless the token allows the payload's system and tenant.
// Pass a finished payload, because a receipt can inherit both from the one it continues.
func (c *caller) mayActAs(payload *receipt.Payload) error {
	if !c.systems.allows(payload.SystemID) {
		return api.Problemf(http.StatusForbidden, "the token %q may not act as the system %.256q", c.name, payload.SystemID)
	}
	return c.mayActFor(payload.Context.TenantID)
}

// mayExtend is like mayActAs, for a child of parent, which is nil for a root. A deployer
// consents to any child of its own receipts, so only this check keeps an agent out of
// another tenant's chain, and out of another system's turn.
func (c *caller) mayExtend(parent *attest.Chain, payload *receipt.Payload) error {
	if err := c.mayActAs(payload); err != nil {
		return err
	}
	if leaf := parent.Leaf(); leaf != nil && leaf.Deployer == payload.Deployer && leaf.Context.TenantID != "" {
		if err := c.mayActFor(leaf.Context.TenantID); err != nil {
			return err
		}
	}
	if input := parent.OpenInput(payload.Deployer, payload.InstanceID); input != nil {
		return c.mayActAs(&input.Payload)
	}
	return nil
}

// mayActFor returns a 403 problem unless the token allows the tenant.
func (c *caller) mayActFor(tenant string) error {
	switch {
	case c.tenants.allows(tenant):
		return nil
	case tenant == "":
		return api.Problemf(http.StatusForbidden, "the token %q is limited to some tenants, so the receipt needs a context.tenant_id", c.name)
	}
	return api.Problemf(http.StatusForbidden, "the token %q may not act for the tenant %.256q", c.name, tenant)
}
