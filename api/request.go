package api

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/strictjson/jsonnumber"
	"github.com/verifierd/verifierd/receipt"
)

// Limits on requests.
const (
	// MaxBodyBytes bounds a request, a line of a batch, and an output that is retained.
	MaxBodyBytes = 16 << 20
	// MaxBatchBytes and MaxBatchLines bound a batch.
	MaxBatchBytes = 64 << 20
	MaxBatchLines = 10_000
	// MaxOutputBytes bounds a multipart output, which is hashed and never held.
	MaxOutputBytes = 1 << 30
)

// Request is the body of /verify, /inspect and /receipts, and one line of a batch. Set at
// most one of Output, OutputBase64, OutputJSON, OutputSHA256 and OutputsHex. A request to
// /verify needs exactly one.
type Request struct {
	Bundle *receipt.Bundle `json:"bundle"`
	// Ancestors, which is only for /verify, stands for receipts that Bundle then leaves out.
	Ancestors    *Ancestors    `json:"ancestors,omitzero"`
	Output       *string       `json:"output,omitzero"`
	OutputBase64 *string       `json:"output_base64,omitzero"`
	OutputSHA256 *receipt.Hash `json:"output_sha256,omitzero"`
	// OutputJSON stands for the bytes that [receipt.CanonicalJSON] returns for it. It must
	// not be null, which could also mean that no output was given.
	OutputJSON jsontext.Value `json:"output_json,omitzero"`
	// OutputsHex has one entry for each receipt; only an ancestor's may be nil.
	OutputsHex []*string `json:"outputs_hex,omitzero"`
	// OutputSalt is the salt of a salted leaf. It goes with any form of the output.
	OutputSalt *receipt.Salt `json:"output_salt,omitzero"`
	// OutputSalts goes with OutputsHex, and has nil for each receipt without a salt.
	OutputSalts    []*receipt.Salt `json:"output_salts,omitzero"`
	Expect         *Expect         `json:"expect,omitzero"`
	IdempotencyKey *string         `json:"idempotency_key,omitzero"`
	Retain         bool            `json:"retain,omitzero"`
	// At is, for an inspection, the RFC 3339 time to use in place of now.
	At *string `json:"at,omitzero"`
}

// Ancestors names receipts that the verifier has from an earlier accept of the same consumer: the
// first Count of that verdict's main chain, and all of its auxiliary chains. They go before the
// request's own chains, and the request is decided as if it had been sent whole. If the verifier
// answers 404, send it whole.
type Ancestors struct {
	VerdictID uuid.UUID `json:"verdict_id"`
	Count     int       `json:"count"`
}

// Expect is what the consumer requires of the main chain and its leaf. A nil member
// requires nothing. The members are pointers so that an empty value can be refused,
// instead of silently requiring nothing.
type Expect struct {
	// AllowedDeployers must contain the deployer of every source. The sources are the main
	// chain and every receipt that it reaches through parent links and depends_on.
	AllowedDeployers []string `json:"allowed_deployers,omitzero"`
	// AllowedTools must contain the tool of every allowed call among the sources. An empty
	// list that is not nil allows no tool.
	AllowedTools []string       `json:"allowed_tools,omitzero"`
	BindingScope *receipt.Scope `json:"binding_scope,omitzero"`
	Deployer     *string        `json:"deployer,omitzero"`
	// Deployers lists all of the main chain's deployers in order, naming consecutive receipts
	// of one deployer once. The deployer of a joined source must be in this list or in
	// AllowedDeployers.
	Deployers     []string           `json:"deployers,omitzero"`
	Event         *receipt.EventType `json:"event,omitzero"`
	MaxAgeSeconds *float64           `json:"max_age_seconds,omitzero"`
	// MaxChainAgeSeconds bounds the age of every source, and MaxAgeSeconds only the leaf's.
	MaxChainAgeSeconds *float64 `json:"max_chain_age_seconds,omitzero"`
	MaxDepth           *int     `json:"max_depth,omitzero"`
	// MaxHops bounds the changes of deployer between the root and any source. A joined chain
	// with a root of its own counts on from the receipt that joined it.
	MaxHops *int64 `json:"max_hops,omitzero"`
	// ParentDeployer is the deployer of the leaf's parent receipt, so a root never meets it.
	// On a delegated input it names who delegated the task.
	ParentDeployer *string `json:"parent_deployer,omitzero"`
	RequestID      *string `json:"request_id,omitzero"`
	RootDeployer   *string `json:"root_deployer,omitzero"`
	SystemID       *string `json:"system_id,omitzero"`
	TenantID       *string `json:"tenant_id,omitzero"`
}

// UnmarshalJSON decodes and validates an expectation. It refuses unknown and null members,
// because ignoring one would silently drop a requirement.
func (e *Expect) UnmarshalJSON(data []byte) error {
	type plain Expect
	if err := jsonnumber.Check(data); err != nil {
		return err
	}
	data, err := jsontext.AppendFormat(nil, data, jsontext.CanonicalizeRawFloats(true)) // so that 2.0 is an integer
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, (*plain)(e), json.RejectUnknownMembers(true)); err != nil {
		return err
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(data, &members); err != nil {
		return err
	}
	for name, value := range members {
		if value.Kind() == 'n' {
			return fmt.Errorf("%s is null: give it a value or leave it out", name)
		}
	}
	return e.Validate()
}

// Validate returns an error that names the member if no receipt could meet an expectation.
// It also changes an age of -0 to 0.
func (e *Expect) Validate() error {
	names := []struct {
		member string
		value  *string
	}{
		{"root_deployer", e.RootDeployer}, {"deployer", e.Deployer}, {"system_id", e.SystemID},
		{"request_id", e.RequestID}, {"tenant_id", e.TenantID}, {"parent_deployer", e.ParentDeployer},
	}
	for _, name := range names {
		if name.value != nil {
			if err := receipt.CheckName(*name.value); err != nil {
				return fmt.Errorf("%s %w", name.member, err)
			}
		}
	}
	if err := checkDeployerList("deployers", e.Deployers); err != nil {
		return err
	}
	if err := checkDeployerList("allowed_deployers", e.AllowedDeployers); err != nil {
		return err
	}
	if len(e.AllowedTools) > receipt.MaxReceipts {
		return fmt.Errorf("allowed_tools must hold at most %d names", receipt.MaxReceipts)
	}
	if err := checkNames("allowed_tools", e.AllowedTools); err != nil {
		return err
	}
	switch {
	case e.BindingScope != nil && !slices.Contains(receipt.Scopes(), *e.BindingScope):
		return fmt.Errorf("binding_scope must be one of %q", receipt.Scopes())
	case e.Event != nil && !slices.Contains(receipt.EventTypes(), *e.Event):
		return fmt.Errorf("event must be one of %q", receipt.EventTypes())
	case e.MaxDepth != nil && (*e.MaxDepth < 0 || *e.MaxDepth >= 1<<53):
		return errors.New("max_depth must be from 0 to 2^53-1")
	case e.MaxHops != nil && (*e.MaxHops < 0 || *e.MaxHops >= 1<<53):
		return errors.New("max_hops must be from 0 to 2^53-1")
	}
	if err := normalizeAge("max_age_seconds", e.MaxAgeSeconds); err != nil {
		return err
	}
	return normalizeAge("max_chain_age_seconds", e.MaxChainAgeSeconds)
}

func normalizeAge(member string, seconds *float64) error {
	if seconds != nil && !(*seconds >= 0) {
		return fmt.Errorf("%s must not be negative", member)
	}
	if seconds != nil && *seconds == 0 {
		*seconds = 0 // drops the sign of -0, which has no canonical form
	}
	return nil
}

// checkDeployerList accepts nil, which requires nothing, but refuses an empty list.
func checkDeployerList(member string, deployers []string) error {
	if deployers != nil && (len(deployers) == 0 || len(deployers) > receipt.MaxReceipts) {
		return fmt.Errorf("%s must hold 1 to %d names", member, receipt.MaxReceipts)
	}
	return checkNames(member, deployers)
}

func checkNames(member string, names []string) error {
	for _, name := range names {
		if err := receipt.CheckName(name); err != nil {
			return fmt.Errorf("each of %s %w", member, err)
		}
	}
	return nil
}

// Deposited is the response to a successful deposit.
type Deposited struct {
	ReceiptIDs []receipt.Hash `json:"receipt_ids"`
}
