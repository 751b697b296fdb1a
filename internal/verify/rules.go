package verify

// Rules is a version of the predicate. Each verdict records the version that
// gave it, and is only ever judged again by that version. A change that could
// alter the result for any request therefore needs a new one.
type Rules int

const (
	// RulesV1 gave the verdicts that record no version.
	RulesV1 Rules = 1
	// RulesV2 adds salted outputs, and demands on joined sources and on the
	// tenants of ancestors. It refuses a piece of a stream that was not asked
	// for, and counts rival segments as separate children.
	RulesV2 Rules = 2

	// CurrentRules gives new verdicts.
	CurrentRules = RulesV2
)

// follows reports whether the request is judged by this version or a later one.
func (r *Request) follows(version Rules) bool { return r.Rules == 0 || r.Rules >= version }
