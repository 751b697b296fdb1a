package sso

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// claims are what a provider says of a person.
type claims map[string]any

// readClaims decodes claims. It drops an address that the provider has not verified, since some
// providers let people type any.
func readClaims(decode func(any) error) (claims, error) {
	var read claims
	if err := decode(&read); err != nil {
		return nil, err
	}
	if !read.has("email_verified", "true") {
		delete(read, "email")
	}
	return read, nil
}

// find returns a claim, or nil. If no claim has the whole name, dots in it lead into objects.
func (c claims) find(name string) any {
	if value, found := c[name]; found {
		return value
	}
	outer, inner, isPath := strings.Cut(name, ".")
	if object, isObject := c[outer].(map[string]any); isPath && isObject {
		return claims(object).find(inner)
	}
	return nil
}

// has reports whether a claim is this text or boolean, or is a list that holds the text.
func (c claims) has(name, wanted string) bool {
	switch value := c.find(name).(type) {
	case string:
		return value == wanted
	case bool:
		return strconv.FormatBool(value) == wanted
	case []any:
		return slices.Contains(value, any(wanted))
	}
	return false
}

func (c *Config) nameClaim() string { return cmp.Or(c.NameClaim, "email") }

// lacksClaims reports whether the name or any rule needs a claim that is absent.
func (c *Config) lacksClaims(given claims) bool {
	return given.find(c.nameClaim()) == nil || slices.ContainsFunc(c.Roles, func(rule Rule) bool { return given.find(rule.Claim) == nil })
}

// personFor gives a person the role of the first rule that they match. It returns an
// errkind.Forbidden error if they match none, or have no name.
func (c *Config) personFor(given claims) (Person, error) {
	name, _ := given.find(c.nameClaim()).(string)
	if name == "" {
		return Person{}, errkind.Forbidden.Errorf(
			"your provider sent no claim %q to name you by, and an email counts only with email_verified: ask the operator to check scopes and name_claim", c.nameClaim())
	}
	if err := receipt.CheckName(api.PersonPrefix + name); err != nil {
		return Person{}, errkind.Forbidden.Errorf("the name that your provider sent %v", err)
	}
	for _, rule := range c.Roles {
		if given.has(rule.Claim, rule.Value) {
			return Person{Name: api.PersonPrefix + name, Role: rule.Role}, nil
		}
	}
	return Person{}, errkind.Forbidden.Errorf("your provider knows you as %s, but none of your groups or claims has a role here: ask an admin for access", name)
}
