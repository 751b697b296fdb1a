package console

import (
	"slices"
	"strconv"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// A graph of up to maxUnfolded receipts is drawn whole. Of a larger one, that
	// many landmarks are, with their neighbours, and the runs between are folded.
	maxUnfolded = 30
	// openedRows is how much of a folded run opens at a time.
	openedRows = 100
	// maxLanes bounds the branches that are drawn side by side.
	maxLanes  = 4
	laneWidth = 18
	// maxNamed bounds a list of names in one row.
	maxNamed = 4
)

// A drawing is a graph as rows, each with its own slice of the lines.
type drawing struct {
	Rows  []row
	Width int
	// Claimed means that the receipts did not verify.
	Claimed bool
}

// A row is one receipt, or a folded run. Its numbers are horizontal positions.
type row struct {
	*node
	Fold *fold
	X    int
	// Through are the lines that pass by, and Joining those that end here.
	Through, Joining []int
	// Up and Down continue its own line; Fork comes from the main one.
	Up, Down, Fork bool
	// Href opens the receipt or the run, and KeyHref its key. Either may be empty.
	Href, KeyHref string
	Selected      bool
}

// A fold sums up a run of receipts.
type fold struct {
	Last             *node
	Receipts         int
	Cosigned, Waived int
	Faults           int
	Deployers        []string
	MoreDeployers    bool
}

func laneX(lane int) int { return 12 + lane*laneWidth }

// draw lays the graph out. The run that starts at the index opened is unfolded.
func (g *graph) draw(opened int) *drawing {
	d := &drawing{Width: laneX(g.assignLanes()) + 12}
	visible := g.landmarks()
	for index := opened; opened >= 0 && index < min(opened+openedRows, len(visible)); index++ {
		visible[index] = true
	}
	for index := 0; index < len(g.nodes); {
		end := index + 1
		for !visible[index] && end < len(g.nodes) && !visible[end] {
			end++
		}
		d.Rows = append(d.Rows, g.row(g.nodes[index:end]))
		index = end
	}
	return d
}

// assignLanes returns the highest lane in use.
func (g *graph) assignLanes() (highest int) {
	var busyUntil [maxLanes]int
	for _, b := range g.branches {
		free := slices.IndexFunc(busyUntil[:], func(end int) bool { return end <= b.nodes[0].Index })
		if b.lane, b.drawn = maxLanes+1, free >= 0; b.drawn {
			b.lane, busyUntil[free] = free+1, b.end()+1
		}
		highest = max(highest, b.lane)
	}
	return highest
}

// landmarks marks the ends, then faults, waivers, forks and joins while there is room.
func (g *graph) landmarks() []bool {
	visible, room := make([]bool, len(g.nodes)), maxUnfolded
	show := func(n *node, around int) {
		if n == nil || room == 0 {
			return
		}
		for index := max(n.Index-around, 0); index <= min(n.Index+around, len(visible)-1); index++ {
			visible[index] = true
		}
		room--
	}
	if len(g.nodes) == 0 {
		return nil
	} else if len(g.nodes) <= maxUnfolded {
		show(g.nodes[0], maxUnfolded)
	}
	show(g.nodes[0], 2)
	show(g.nodes[len(g.nodes)-1], 2)
	for _, n := range g.nodes {
		if n.Fault != "" {
			show(n, 2)
		}
	}
	for _, n := range g.nodes {
		if n.Consent == api.ConsentWaived {
			show(n, 0)
		}
	}
	for _, b := range g.branches {
		for _, n := range []*node{b.fork, b.nodes[0], b.last(), b.join} {
			show(n, 0)
		}
	}
	return visible
}

func (g *graph) row(run []*node) row {
	n, last := run[0], run[len(run)-1]
	r, mainEnd := row{node: n, X: laneX(0)}, g.main[len(g.main)-1].Index
	if len(run) > 1 {
		r.Fold = summarise(run)
	}
	if b := n.branch; b == nil {
		r.Up, r.Down = n.Parent != nil, n.Index < len(g.nodes)-1
	} else {
		r.X, r.Up, r.Fork = laneX(b.lane), n != b.nodes[0], n == b.nodes[0] && b.fork != nil
		r.Down = n != b.last() || b.drawn && b.join != nil
		if g.main[0].Index < n.Index && n.Index < mainEnd {
			r.Through = append(r.Through, laneX(0))
		}
	}
	for _, b := range g.branches {
		switch {
		case !b.drawn || b == n.branch || b.nodes[0].Index > n.Index:
		case b.join == n:
			r.Joining = append(r.Joining, laneX(b.lane))
		case b.end() > last.Index:
			r.Through = append(r.Through, laneX(b.lane))
		}
	}
	return r
}

func summarise(run []*node) *fold {
	f := &fold{Last: run[len(run)-1], Receipts: len(run)}
	for _, n := range run {
		switch n.Edge() {
		case "cosigned":
			f.Cosigned++
		case "waived":
			f.Waived++
		}
		if n.Fault != "" {
			f.Faults++
		}
		if !slices.Contains(f.Deployers, n.Deployer) {
			if f.MoreDeployers = len(f.Deployers) == maxNamed; !f.MoreDeployers {
				f.Deployers = append(f.Deployers, n.Deployer)
			}
		}
	}
	return f
}

// draw adds links to a graph's drawing: those that href gives, to keys, and on a GET, to open folds.
func (v *visit) draw(g *graph, selected *node, href func(*node) string) *drawing {
	d := g.draw(v.nodeIndex("open", g))
	for i := range d.Rows {
		switch r := &d.Rows[i]; {
		case r.Fold == nil:
			r.Href, r.KeyHref, r.Selected = href(r.node), v.keyLink(r.KeyID), r.node == selected
		case v.r.Method == "GET":
			r.Href = v.Here("open", strconv.Itoa(r.Index)) + "#n" + strconv.Itoa(r.Index)
		}
	}
	return d
}

// keyLink is empty unless the key is pinned and the caller may see it.
func (v *visit) keyLink(id receipt.KeyID) string {
	if !v.MayReadRegistry() || v.admitted.Snapshot.Key(id) == nil {
		return ""
	}
	return link("/keys/" + id.String())
}

// nodeIndex reads an index into the graph from the query, or returns -1.
func (v *visit) nodeIndex(name string, g *graph) int {
	index, err := strconv.Atoi(v.Query.Get(name))
	if err != nil || index < 0 || index >= len(g.nodes) {
		return -1
	}
	return index
}
