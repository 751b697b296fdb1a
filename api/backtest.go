package api

import (
	"time"

	"github.com/google/uuid"
)

// MaxBacktestExamples bounds the verdict ids in one [Denials].
const MaxBacktestExamples = 5

// BacktestRequest is the body of POST /admin/policies/backtest.
type BacktestRequest struct {
	// Policy is a draft. It needs no name, and its mode is ignored.
	Policy Policy `json:"policy"`
	// The backtest covers the accepts with Since <= decided_at < Until. Until defaults to now.
	Since time.Time  `json:"since"`
	Until *time.Time `json:"until,omitzero"`
}

// Backtest says which stored accepts a policy would have denied.
type Backtest struct {
	// Complete is false in a report of progress, whose lists are empty.
	Complete  bool  `json:"complete"`
	Examined  int64 `json:"examined"`
	WouldDeny int64 `json:"would_deny"`
	// Unreadable counts the stored accepts that are damaged or forged, and were not examined.
	Unreadable int64 `json:"unreadable"`
	// ByRule counts an accept under each rule or member of expect that it fails, and ByDeployer
	// under its leaf's deployer. Both have the largest count first.
	ByRule     []Denials `json:"by_rule"`
	ByDeployer []Denials `json:"by_deployer"`
}

// Denials counts the accepts that a policy would have denied, for one rule or one deployer.
type Denials struct {
	Name      string `json:"name"`
	WouldDeny int64  `json:"would_deny"`
	// Examples are the ids of the newest such verdicts.
	Examples []uuid.UUID `json:"examples"`
}
