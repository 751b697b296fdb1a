package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// unknownVersion is the version of a tool whose server gives none.
const unknownVersion = "unknown"

// errTurnInCall refuses a call that would give the turn's secret id to a server, which could
// then add to the turn if it reached the outbound listener.
var errTurnInCall = errkind.Invalid.Errorf("the call holds its turn's trace id, which must not leave the proxy: send that only as traceparent or %s", turnHeader)

// A toolPolicy is a route's allow-list, as receipts name it.
type toolPolicy struct {
	// id is the route's path. The version is a digest of the list, so it changes with the list.
	id, version string
}

func newToolPolicy(kind, name string, allow []string) (toolPolicy, error) {
	setting := fmt.Sprintf("outbound.%s.%s.allow", kind, name)
	if allow == nil {
		return toolPolicy{}, fmt.Errorf("%s is missing: list the calls that the agent may make", setting)
	}
	for i, rule := range allow {
		if err := checkName(fmt.Sprintf("%s[%d]", setting, i), rule); err != nil {
			return toolPolicy{}, err
		}
	}
	digest := receipt.Sum([]byte(strings.Join(slices.Sorted(slices.Values(allow)), "\n")))
	return toolPolicy{id: "/" + kind + "/" + name, version: digest.String()[:16]}, nil
}

// record adds a call to the turn. rule is the entry of the allow-list that matches it, or
// empty if none does. sign must sign the call with the policy that it is given.
//
// A call that the list or the delegation's terms forbid is recorded as denied, and gives an
// error. If there is any error, the call must not be made.
func (p toolPolicy) record(t *turn, rule string, sign func(*attest.Turn, receipt.Policy) (*attest.Call, error)) (*call, error) {
	decide := func(decision receipt.Decision, rule string) (*call, error) {
		policy := receipt.Policy{ID: p.id, Version: p.version, Decision: decision, Rule: rule}
		return t.record(func(steps *attest.Turn) (*attest.Call, error) { return sign(steps, policy) })
	}
	deniedBy := "the proxy's allow-list for " + p.id
	if rule != "" {
		allowed, err := decide(receipt.Allow, rule)
		if !errors.Is(err, attest.ErrTermsViolated) {
			return allowed, err
		}
		rule = "terms"
		deniedBy = "the terms of the task's delegation"
	}
	if _, err := decide(receipt.Deny, rule); err != nil {
		return nil, err
	}
	return nil, rpcErrorf(codeForbidden, "denied", "this call is denied by %s: it was recorded, and was not made", deniedBy)
}

// statusOfFailure returns the status to record for a call that brought back no result.
func statusOfFailure(ctx context.Context) int64 {
	if errors.Is(ctx.Err(), context.Canceled) {
		return statusAbandoned
	}
	return http.StatusBadGateway
}

// toolFailed returns the error for a call that may have been made, but has no usable result.
func toolFailed(err error) error {
	return rpcErrorf(codeInternal, "tool_failed", "the server gave no usable response, and may or may not have acted: the proxy's log has the cause").because(err)
}

// preventResending removes the headers with which net/http would send a request a second time
// when its connection fails. The turn would record only one call.
func preventResending(header http.Header) {
	header.Del("Idempotency-Key")
	header.Del("X-Idempotency-Key")
}

// pickHeaders returns only the headers with these canonical names.
func pickHeaders(header http.Header, names ...string) http.Header {
	picked := maps.Clone(header)
	maps.DeleteFunc(picked, func(name string, _ []string) bool { return !slices.Contains(names, name) })
	return picked
}
