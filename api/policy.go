package api

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"github.com/verifierd/verifierd/receipt"
)

// Limits on policies.
const (
	// MaxPolicyConsumers bounds the consumers that one policy names.
	MaxPolicyConsumers = 1024
	// MaxPolicyRules bounds the rules of one policy.
	MaxPolicyRules = 32
	// MaxRuleBytes bounds a rule's expression.
	MaxRuleBytes = 4096
	// MaxPolicyNameBytes bounds the name of a policy or of a rule.
	MaxPolicyNameBytes = 64
	// MaxPoliciesPerConsumer bounds the policies that name one consumer and, separately, those
	// that apply to all consumers.
	MaxPoliciesPerConsumer = 32
)

// The actions that change a policy. The event's subject is the policy's name.
const (
	PolicySetAction     Action = "policy_set"
	PolicyDeletedAction Action = "policy_deleted"
)

// PolicyMode says what happens to a chain that fails a policy.
type PolicyMode string

const (
	// PolicyEnforce rejects the chain.
	PolicyEnforce PolicyMode = "enforce"
	// PolicyMonitor only lists the failure in the verdict.
	PolicyMonitor PolicyMode = "monitor"
)

// Policy is what an admin requires of every chain that some consumers verify, whatever their
// requests expect. Set exactly one of Consumers and AllConsumers.
type Policy struct {
	// Name may be left out of a request whose path gives it.
	Name         string       `json:"name,omitzero"`
	Consumers    []string     `json:"consumers,omitzero"`
	AllConsumers bool         `json:"all_consumers,omitzero"`
	Mode         PolicyMode   `json:"mode"`
	Expect       *Expect      `json:"expect,omitzero"`
	Rules        []PolicyRule `json:"rules,omitempty"`
}

// PolicyRule is a named expression in the Common Expression Language, which must be true.
type PolicyRule struct {
	Name string `json:"name"`
	CEL  string `json:"cel"`
}

// PolicyFailure names a part of a policy that a chain did not meet. It is part of a [Verdict], so
// its members must stay in alphabetical order.
type PolicyFailure struct {
	Mode   PolicyMode `json:"mode"`
	Policy string     `json:"policy"`
	// Rule is the name of a rule, or of a member of the policy's expect.
	Rule string `json:"rule"`
}

// EvidencePolicy is a [Policy] as it applied to one verdict. It does not say which other
// consumers the policy covers, and verdicts do not commit to that.
type EvidencePolicy struct {
	Name   string       `json:"name"`
	Mode   PolicyMode   `json:"mode"`
	Expect *Expect      `json:"expect,omitzero"`
	Rules  []PolicyRule `json:"rules,omitempty"`
}

// AppliesTo reports whether the policy covers the consumer with this name.
func (p *Policy) AppliesTo(consumer string) bool {
	return p.AllConsumers || slices.Contains(p.Consumers, consumer)
}

// Equal reports whether two policies have the same members, with their lists in the same order.
func (p *Policy) Equal(other *Policy) bool {
	return p.Name == other.Name && p.Mode == other.Mode && p.AllConsumers == other.AllConsumers &&
		slices.Equal(p.Consumers, other.Consumers) && slices.Equal(p.Rules, other.Rules) && reflect.DeepEqual(p.Expect, other.Expect)
}

var policyName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// CheckPolicyName returns an error unless name can name a policy or a rule. The error's text is
// written to follow the name of the field.
func CheckPolicyName(name string) error {
	if len(name) > MaxPolicyNameBytes || !policyName.MatchString(name) {
		return fmt.Errorf("must be 1 to %d ASCII letters, digits, dots, hyphens or underscores, and begin with a letter or a digit", MaxPolicyNameBytes)
	}
	return nil
}

// Validate returns an error that names the member if the policy is malformed. It does not compile
// the rules' expressions, which the service does when the policy is set.
func (p *Policy) Validate() error {
	if err := CheckPolicyName(p.Name); err != nil {
		return fmt.Errorf("a policy's name %w", err)
	}
	if p.Name == "backtest" {
		return errors.New(`a policy cannot be named "backtest", since that is the name of a route`)
	}
	if p.Mode != PolicyEnforce && p.Mode != PolicyMonitor {
		return fmt.Errorf("mode must be %q or %q", PolicyEnforce, PolicyMonitor)
	}
	if err := p.validateConsumers(); err != nil {
		return err
	}
	if p.Expect != nil {
		if err := p.Expect.Validate(); err != nil {
			return fmt.Errorf("expect: %w", err)
		}
	}
	return p.validateRules()
}

func (p *Policy) validateConsumers() error {
	switch {
	case p.AllConsumers && p.Consumers != nil:
		return errors.New("set either consumers or all_consumers, but not both")
	case !p.AllConsumers && (len(p.Consumers) == 0 || len(p.Consumers) > MaxPolicyConsumers):
		return fmt.Errorf("consumers must hold 1 to %d names, unless all_consumers is true", MaxPolicyConsumers)
	}
	for i, consumer := range p.Consumers {
		if err := receipt.CheckName(consumer); err != nil {
			return fmt.Errorf("each of consumers %w", err)
		}
		if slices.Contains(p.Consumers[:i], consumer) {
			return fmt.Errorf("consumers names %q twice", consumer)
		}
	}
	return nil
}

func (p *Policy) validateRules() error {
	if len(p.Rules) > MaxPolicyRules {
		return fmt.Errorf("rules must hold at most %d rules", MaxPolicyRules)
	}
	for i, rule := range p.Rules {
		if err := CheckPolicyName(rule.Name); err != nil {
			return fmt.Errorf("the name of rule %d %w", i+1, err)
		}
		if slices.ContainsFunc(p.Rules[:i], func(earlier PolicyRule) bool { return earlier.Name == rule.Name }) {
			return fmt.Errorf("two rules are named %q", rule.Name)
		}
		if isExpectMember(rule.Name) {
			return fmt.Errorf("a rule cannot be named %q, since a failure of that member of expect has the same name", rule.Name)
		}
		if rule.CEL == "" || len(rule.CEL) > MaxRuleBytes {
			return fmt.Errorf("rule %q: cel must be 1 to %d bytes long", rule.Name, MaxRuleBytes)
		}
	}
	return nil
}

func isExpectMember(name string) bool {
	for field := range reflect.TypeFor[Expect]().Fields() {
		if field.Tag.Get("json") == name+",omitzero" {
			return true
		}
	}
	return false
}
