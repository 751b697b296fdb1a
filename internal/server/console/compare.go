package console

import (
	"net/http"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/server/problem"
)

type comparePage struct {
	api.Comparison
	// Differing counts the steps that are known to differ, and Unknown those that may differ.
	// Listed is their sum.
	Differing, Unknown, Listed int
}

// compareRuns shows the form that names two runs and, once it names both, how they differ.
func compareRuns(v *visit) error {
	const title = "Compare two runs"
	left, right := v.Query.Get("left"), v.Query.Get("right")
	if left == "" || right == "" {
		return v.render("compare", title, nil)
	}
	comparison, err := v.api.Investigator.Compare(v.r.Context(), v.Caller, left, right, nil)
	if refusal, ok := problem.Expected(err); ok && refusal.Status < http.StatusInternalServerError {
		v.Problem = refusal
		return v.render("compare", title, nil)
	}
	if err != nil {
		return err
	}
	page := &comparePage{Comparison: comparison, Listed: len(comparison.Steps)}
	page.Differing, page.Unknown = page.Counts()
	page.Steps = stepsToShow(page.Steps, page.Differing)
	return v.render("compare", title, page)
}

// A comparedSide is one cell of the table.
type comparedSide struct {
	// Step is nil if the run has no such step.
	Step *api.TraceStep
	// Claimed means that the run was rejected, so its receipts have no pages.
	Claimed   bool
	Arguments []comparedArgument
	// MoreArguments counts the differing arguments that are not shown.
	MoreArguments int
}

type comparedArgument struct {
	Name    string
	Excerpt *api.Excerpt
}

// Sides returns the two cells of a step's row.
func (p *comparePage) Sides(step api.StepDifference) []comparedSide {
	const maxArguments = 10
	shown := step.Arguments[:min(len(step.Arguments), maxArguments)]
	more := len(step.Arguments) - len(shown)
	left := comparedSide{Step: step.Left, Claimed: p.Left.Reason != "", MoreArguments: more}
	right := comparedSide{Step: step.Right, Claimed: p.Right.Reason != "", MoreArguments: more}
	for _, argument := range shown {
		left.Arguments = append(left.Arguments, comparedArgument{argument.Name, argument.Left})
		right.Arguments = append(right.Arguments, comparedArgument{argument.Name, argument.Right})
	}
	return []comparedSide{left, right}
}

// stepsToShow returns at most maxSteps steps, in order. Steps that are known to differ
// take priority over those that only may differ.
func stepsToShow(steps []api.StepDifference, differing int) (shown []api.StepDifference) {
	unknownAllowed := maxSteps - differing
	for _, step := range steps {
		if len(step.Differs) == 0 {
			unknownAllowed--
		}
		if len(shown) < maxSteps && (len(step.Differs) > 0 || unknownAllowed >= 0) {
			shown = append(shown, step)
		}
	}
	return shown
}
