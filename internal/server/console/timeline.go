package console

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

const (
	// maxSteps limits the length of a page of a timeline, or of a list of steps.
	maxSteps = 100
	// maxLanes limits the lanes of a timeline. Further deployers share the last one.
	maxLanes = 6
)

// A timeline shows the agents' work on a bundle as one trace, with a lane for each deployer. It
// holds one page of the steps.
type timeline struct {
	Steps []step
	// First and Last number the steps of this page, out of Total.
	First, Last, Total int
	// Deployers own the lanes, from the left, and Lanes are the lanes' horizontal positions.
	Deployers     []string
	MoreDeployers bool
	Lanes         []int
	Width         int
	// Earlier and Later are the addresses of the neighbouring pages, if there are any.
	Earlier, Later string
	// Posted means that those addresses need the inspection's form to be sent again.
	Posted  bool
	Claimed bool
}

// A step is a receipt that records an event, takes over from another deployer, or joins branches.
type step struct {
	*node
	// After is the time since the earliest step.
	After time.Duration
	// Tool names the tool that a call invokes, or that a result comes from.
	Tool string
	// Delegated means that the parent is another deployer's.
	Delegated bool
	// X is the position of the step's lane, FromX that of its parent's, and JoinedX those of the
	// branches that it joins.
	X, FromX int
	JoinedX  []int
}

// timeline returns the page of steps that the query asks for, or else the last one. It is empty
// if no receipt records an event, because the chain's drawing then says it all.
func (v *visit) timeline(g *graph) timeline {
	steps := stepsOf(g)
	if !slices.ContainsFunc(steps, func(s step) bool { return s.Event != nil }) {
		return timeline{}
	}
	t := timeline{Total: len(steps), Last: len(steps), Posted: v.r.Method == http.MethodPost}
	t.assignLanes(steps)
	if last, err := strconv.Atoi(v.Query.Get("steps")); err == nil && last > 0 {
		t.Last = min(last, t.Total)
	}
	t.First = max(t.Last-maxSteps, 0) + 1
	t.Steps = steps[t.First-1 : t.Last]
	pageEndingAt := func(last int) string { return v.Here("steps", strconv.Itoa(last)) + "#timeline" }
	if t.First > 1 {
		t.Earlier = pageEndingAt(t.First - 1)
	}
	if t.Last < t.Total {
		t.Later = pageEndingAt(t.Last + maxSteps)
	}
	return t
}

func stepsOf(g *graph) (steps []step) {
	type call struct{ deployer, instance, id string }
	tools := map[call]string{}
	var start time.Time
	for _, n := range g.nodes {
		s := step{node: n, Delegated: n.Parent != nil && n.Parent.Deployer != n.Deployer}
		if n.Err() != nil || n.Event == nil && !s.Delegated && n.Joins == nil && !n.Starts() {
			continue
		}
		if n.Event != nil {
			key := call{n.Deployer, n.InstanceID, n.Event.CallID}
			if n.Event.Type == receipt.EventToolCall {
				tools[key] = n.Event.Tool.Name
			}
			s.Tool = tools[key]
		}
		if steps == nil || n.CreatedAt.Before(start) {
			start = n.CreatedAt
		}
		steps = append(steps, s)
	}
	for i := range steps {
		steps[i].After = steps[i].CreatedAt.Sub(start).Round(time.Millisecond)
	}
	return steps
}

// assignLanes gives each deployer a lane, in the order in which they appear.
func (t *timeline) assignLanes(steps []step) {
	laneX := func(deployer string) int {
		if lane := slices.Index(t.Deployers, deployer); lane >= 0 {
			return t.Lanes[lane]
		}
		if len(t.Lanes) == maxLanes {
			t.MoreDeployers = true
		} else {
			t.Deployers = append(t.Deployers, deployer)
			t.Lanes = append(t.Lanes, columnX(len(t.Lanes)))
		}
		return last(t.Lanes)
	}
	for i := range steps {
		s := &steps[i]
		if s.Delegated {
			s.FromX = laneX(s.Parent.Deployer)
		}
		s.X = laneX(s.Deployer)
		for _, joined := range s.Joins {
			if x := laneX(joined.Deployer); !slices.Contains(s.JoinedX, x) {
				s.JoinedX = append(s.JoinedX, x)
			}
		}
	}
	t.Width = columnX(len(t.Lanes)-1) + 12
}
