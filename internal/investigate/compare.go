package investigate

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Compare sets side by side the traces that end at two receipts, or at their nearest ancestors that are events.
func (inv *Investigator) Compare(ctx context.Context, caller *api.Token, left, right receipt.Hash) (api.Comparison, error) {
	if err := needRole(caller, api.RoleResponder, api.RoleAdmin); err != nil {
		return api.Comparison{}, err
	}
	var traces [2][]*api.TraceStep
	comparison := api.Comparison{Valid: true}
	err := inv.inArchive(ctx, func(a *archive) error {
		for side, id := range []receipt.Hash{left, right} {
			t, err := a.judgedTrail(id, api.MaxHistoryDepth)
			if err != nil {
				return err
			}
			if traces[side] = traceOf(t.Chain); traces[side] == nil {
				return api.Problemf(http.StatusNotFound, "receipt %s has no trace: neither it nor a stored ancestor is an event", id)
			}
			comparison.Valid = comparison.Valid && t.valid()
		}
		return nil
	})
	if err != nil {
		return api.Comparison{}, err
	}
	for _, pair := range align(traces[0], traces[1]) {
		if pair.Differs = differences(pair.Left, pair.Right); pair.Differs == nil {
			comparison.Same++
		} else {
			comparison.Steps = append(comparison.Steps, pair)
		}
	}
	return comparison, nil
}

func traceOf(chain receipt.Chain) (steps []*api.TraceStep) {
	events := slices.DeleteFunc(slices.Clone(chain), func(r *receipt.Receipt) bool { return r.Event == nil })
	tools := map[string]string{}
	for _, r := range events {
		if last := events.Leaf(); r.Deployer != last.Deployer || r.InstanceID != last.InstanceID {
			continue
		}
		if r.Event.Type == receipt.EventToolCall {
			tools[r.Event.CallID] = r.Event.Tool.Name
		}
		steps = append(steps, &api.TraceStep{Index: len(steps), ReceiptID: r.ID, OutputHash: r.OutputHash, Event: r.Event, Tool: tools[r.Event.CallID]})
	}
	return steps
}

// align pairs steps of one type so that as many as possible share their tool.
// One call more on a side thus does not shift all that follow.
func align(left, right []*api.TraceStep) (pairs []api.StepDifference) {
	worth := func(l, r *api.TraceStep) uint16 {
		switch {
		case l.Event.Type != r.Event.Type:
			return 0
		case l.Tool != r.Tool:
			return 1
		}
		return 3
	}
	// best[i][j] is the worth of the best pairing of left[i:] with right[j:].
	best := make([][]uint16, len(left)+1)
	for i := len(left); i >= 0; i-- {
		best[i] = make([]uint16, len(right)+1)
		for j := len(right) - 1; j >= 0 && i < len(left); j-- {
			best[i][j] = max(best[i+1][j], best[i][j+1], best[i+1][j+1]+worth(left[i], right[j]))
		}
	}
	for i, j := 0, 0; i < len(left) || j < len(right); {
		switch {
		case i < len(left) && j < len(right) && worth(left[i], right[j]) > 0 && best[i][j] == best[i+1][j+1]+worth(left[i], right[j]):
			pairs, i, j = append(pairs, api.StepDifference{Left: left[i], Right: right[j]}), i+1, j+1
		case i < len(left) && best[i][j] == best[i+1][j]:
			pairs, i = append(pairs, api.StepDifference{Left: left[i]}), i+1
		default:
			pairs, j = append(pairs, api.StepDifference{Right: right[j]}), j+1
		}
	}
	return pairs
}

// differences leaves out what varies between any two runs: times, latencies and call ids.
func differences(left, right *api.TraceStep) (aspects []api.Aspect) {
	if left == nil || right == nil {
		return []api.Aspect{api.AspectStep}
	}
	note := func(aspect api.Aspect, differs bool) {
		if differs {
			aspects = append(aspects, aspect)
		}
	}
	l, r, content := left.Event, right.Event, left.OutputHash != right.OutputHash
	note(api.AspectTool, left.Tool != right.Tool || l.Tool.Endpoint != r.Tool.Endpoint || l.Tool.Scope != r.Tool.Scope)
	switch l.Type {
	case receipt.EventInput:
		note(api.AspectInput, content)
	case receipt.EventToolCall:
		note(api.AspectVersion, l.Tool.Version != r.Tool.Version)
		leftClear, leftHashed := splitArguments(l)
		rightClear, rightHashed := splitArguments(r)
		note(api.AspectArguments, !maps.Equal(leftClear, rightClear))
		note(api.AspectHashedArguments, !maps.Equal(leftHashed, rightHashed))
		note(api.AspectPolicy, l.Policy != r.Policy)
	case receipt.EventToolResult:
		note(api.AspectResult, content || *l.Status != *r.Status)
	case receipt.EventOutput:
		note(api.AspectOutput, content)
	}
	note(api.AspectReferences, !slices.Equal(l.References, r.References))
	return aspects
}

// splitArguments returns a call's arguments in canonical form: those in clear, and those behind a hash.
func splitArguments(call *receipt.Event) (inClear, hashed map[string]string) {
	inClear, hashed = map[string]string{}, map[string]string{}
	if call.ArgumentsHash != nil {
		hashed[""] = call.ArgumentsHash.String()
		return inClear, hashed
	}
	var members map[string]jsontext.Value
	_ = json.Unmarshal(call.Arguments, &members) // a well-formed receipt has an object here
	for name, value := range members {
		if _ = value.Canonicalize(); bytes.HasPrefix(value, []byte(`{"salted_sha256":`)) {
			hashed[name] = string(value)
		} else {
			inClear[name] = string(value)
		}
	}
	return inClear, hashed
}
