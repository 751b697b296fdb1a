package api

import (
	"time"

	"github.com/google/uuid"
)

// Coverage says how far policies limit what a consumer accepts.
type Coverage string

const (
	// CoverageNone means that no policy applies, so only the consumer's own requests limit it.
	CoverageNone Coverage = "no_policy"
	// CoverageMonitored means that every policy that applies is in monitor mode, and rejects nothing.
	CoverageMonitored Coverage = "monitored"
	// CoverageEnforced means that at least one policy that applies is enforced.
	CoverageEnforced Coverage = "enforced"
)

// Coverages lists every coverage, weakest first.
func Coverages() []Coverage { return []Coverage{CoverageNone, CoverageMonitored, CoverageEnforced} }

// Consumer gathers what the registry holds under one consumer's name.
type Consumer struct {
	Name     string          `json:"name"`
	Coverage Coverage        `json:"coverage"`
	Policies []AppliedPolicy `json:"policies"`
	// Tokens and Bindings are those that can verify under the name. They and Webhooks are for
	// admins only, and are nil for anyone else.
	Tokens   []Token   `json:"tokens,omitzero"`
	Bindings []Binding `json:"bindings,omitzero"`
	Webhooks []Webhook `json:"webhooks,omitzero"`
}

// AppliedPolicy names a policy that applies to a consumer.
type AppliedPolicy struct {
	Name string     `json:"name"`
	Mode PolicyMode `json:"mode"`
}

// RecallSummary says that a revocation recalled some of one consumer's accepts.
type RecallSummary struct {
	Revocation
	// Until is set if an earlier revocation of the key recalled the accepts from that time on.
	Until *time.Time `json:"until,omitzero"`
	// Examples are the ids of the newest of those accepts, and More means that there are others.
	Examples []uuid.UUID `json:"examples"`
	More     bool        `json:"more"`
}

// PolicyResults sums up the verdicts that have failed a policy. Since defaults to its last change.
type PolicyResults struct {
	Mode  PolicyMode `json:"mode"`
	Since time.Time  `json:"since"`
	// Failed counts the verdicts. If Partial is set there are more, and only the newest were counted.
	Failed  int64 `json:"failed"`
	Partial bool  `json:"partial"`
	// These are as in a [Backtest], and have the largest count first.
	ByRule     []Denials `json:"by_rule"`
	ByDeployer []Denials `json:"by_deployer"`
	ByConsumer []Denials `json:"by_consumer"`
}
