package investigate

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// A likeness is the result of comparing two values. The constants are ordered so that max
// combines several results.
type likeness int

const (
	same likeness = iota
	unknown
	different
)

func sameIf(equal bool) likeness {
	if equal {
		return same
	}
	return different
}

// compareSteps records in pair the aspects in which its steps differ or cannot be compared. It
// ignores what varies between any two runs: times, latencies, instance ids and call ids.
func compareSteps(pair *api.StepDifference, digests plainDigests) {
	note := func(aspect api.Aspect, found likeness) {
		switch found {
		case different:
			pair.Differs = append(pair.Differs, aspect)
		case unknown:
			pair.CannotTell = append(pair.CannotTell, aspect)
		}
	}
	left, right := pair.Left, pair.Right
	if left == nil || right == nil {
		note(api.AspectStep, different)
		return
	}
	note(api.AspectAgent, sameIf(left.Deployer == right.Deployer && left.SystemID == right.SystemID))
	content := compareContent(left, right, digests)
	l, r := left.Event, right.Event
	if l == nil { // only steps of one type are paired
		note(api.AspectOutput, content)
		return
	}
	note(api.AspectTool, sameIf(left.Tool == right.Tool && l.Tool.Endpoint == r.Tool.Endpoint && l.Tool.Scope == r.Tool.Scope))
	switch l.Type {
	case receipt.EventInput:
		note(api.AspectInput, content)
	case receipt.EventToolCall:
		note(api.AspectVersion, sameIf(l.Tool.Version == r.Tool.Version))
		inClear, hashed := compareArguments(l, r)
		note(api.AspectArguments, inClear)
		if inClear == different {
			pair.Arguments = argumentDifferences(l, r)
		}
		note(api.AspectHashedArguments, hashed)
		note(api.AspectPolicy, sameIf(l.Policy == r.Policy))
		note(api.AspectOutput, content)
	case receipt.EventToolResult:
		note(api.AspectResult, max(content, sameIf(*l.Status == *r.Status)))
	case receipt.EventOutput:
		note(api.AspectOutput, content)
	}
	note(api.AspectReferences, sameIf(slices.Equal(l.References, r.References)))
}

func compareContent(left, right *api.TraceStep, digests plainDigests) likeness {
	if left.OutputHash == right.OutputHash && left.OutputSalted == right.OutputSalted {
		return same
	}
	leftDigest, leftKnown := digests.of(left)
	rightDigest, rightKnown := digests.of(right)
	if !leftKnown || !rightKnown {
		return unknown
	}
	return sameIf(leftDigest == rightDigest)
}

// compareArguments compares the arguments of two tool calls. inClear covers the arguments that
// both calls show, and hashed covers those that either call replaces with a hash. Unequal
// hashes prove nothing, because they are salted.
func compareArguments(left, right *receipt.Event) (inClear, hashed likeness) {
	if left.ArgumentsHash != nil || right.ArgumentsHash != nil {
		if left.ArgumentsHash != nil && right.ArgumentsHash != nil && *left.ArgumentsHash == *right.ArgumentsHash {
			return same, same
		}
		return same, unknown
	}
	leftArguments, rightArguments := canonicalArguments(left), canonicalArguments(right)
	inClear = sameIf(len(leftArguments) == len(rightArguments))
	for name, l := range leftArguments {
		r, inBoth := rightArguments[name]
		switch {
		case bytes.Equal(l, r):
		case inBoth && (isHashed(l) || isHashed(r)):
			hashed = unknown
		default:
			inClear = different
		}
	}
	return inClear, hashed
}

func isHashed(argument jsontext.Value) bool {
	return bytes.HasPrefix(argument, []byte(`{"salted_sha256":`))
}

// canonicalArguments returns each argument of a tool call as canonical JSON. It ignores
// errors, because the arguments of a well-formed receipt are always an object.
func canonicalArguments(call *receipt.Event) (members map[string]jsontext.Value) {
	arguments := call.Arguments.Clone()
	_ = arguments.Canonicalize()
	_ = json.Unmarshal(arguments, &members)
	return members
}
