package console

import (
	"slices"
	"strconv"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// maxUnfolded is the largest graph that is drawn in full. In a larger one, that many
	// notable receipts are drawn with their neighbours, and the runs between them are folded.
	maxUnfolded = 30
	// openedRows is how many receipts of a folded run are revealed at a time.
	openedRows = 100
	// maxColumns limits the number of branches that are drawn side by side.
	maxColumns  = 4
	columnWidth = 18
	// maxNamed limits the number of names that one row lists.
	maxNamed = 4
)

// A drawing is a graph laid out as rows. Each row holds its own segment of the connecting
// lines.
type drawing struct {
	Rows  []row
	Width int
	// Claimed means that the receipts did not verify, so what they say is only a claim.
	Claimed bool
}

// A row shows one receipt or one folded run. X, Through and Joining are horizontal
// positions.
type row struct {
	*node
	Fold *fold
	X    int
	// Through are the lines that pass by, and Joining those that end here.
	Through, Joining []int
	// Up and Down say whether the row's own line continues in that direction. Fork says
	// whether it branches off the main chain's line here.
	Up, Down, Fork bool
	// Href opens the receipt or the run, and KeyHref its key. Either may be empty.
	Href, KeyHref string
	Selected      bool
}

// A fold summarises a run of receipts that are not drawn one by one.
type fold struct {
	Last             *node
	Receipts         int
	Cosigned, Waived int
	Faults           int
	Deployers        []string
	MoreDeployers    bool
}

func columnX(column int) int { return 12 + column*columnWidth }

// draw lays the graph out. It unfolds the run that starts at the index opened, unless that
// is -1.
func (g *graph) draw(opened int) *drawing {
	d := &drawing{Width: columnX(g.assignColumns()) + 12}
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

// assignColumns gives each branch the first free column, and returns the highest one in
// use.
func (g *graph) assignColumns() (highest int) {
	var busyUntil [maxColumns]int
	for _, b := range g.branches {
		free := slices.IndexFunc(busyUntil[:], func(end int) bool { return end <= b.nodes[0].Index })
		b.column = maxColumns + 1
		b.drawn = free >= 0
		if b.drawn {
			b.column = free + 1
			busyUntil[free] = b.end() + 1
		}
		highest = max(highest, b.column)
	}
	return highest
}

// landmarks reports which nodes to draw unfolded. In order of priority, they are the two
// ends, failures, waivers of consent, and forks and joins.
func (g *graph) landmarks() []bool {
	visible := make([]bool, len(g.nodes))
	remaining := maxUnfolded
	show := func(n *node, around int) {
		if n == nil || remaining == 0 {
			return
		}
		for index := max(n.Index-around, 0); index <= min(n.Index+around, len(visible)-1); index++ {
			visible[index] = true
		}
		remaining--
	}
	if len(g.nodes) == 0 {
		return nil
	}
	if len(g.nodes) <= maxUnfolded {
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
	r := row{node: n, X: columnX(0)}
	mainEnd := g.main[len(g.main)-1].Index
	if len(run) > 1 {
		r.Fold = summarise(run)
	}
	if b := n.branch; b == nil {
		r.Up = n.Parent != nil
		r.Down = n.Index < len(g.nodes)-1
	} else {
		r.X = columnX(b.column)
		r.Up = n != b.nodes[0]
		r.Fork = n == b.nodes[0] && b.fork != nil
		r.Down = n != b.last() || b.drawn && b.join != nil
		if g.main[0].Index < n.Index && n.Index < mainEnd {
			r.Through = append(r.Through, columnX(0))
		}
	}
	for _, b := range g.branches {
		switch {
		case !b.drawn || b == n.branch || b.nodes[0].Index > n.Index:
		case b.join == n:
			r.Joining = append(r.Joining, columnX(b.column))
		case b.end() > last.Index:
			r.Through = append(r.Through, columnX(b.column))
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
			f.MoreDeployers = len(f.Deployers) == maxNamed
			if !f.MoreDeployers {
				f.Deployers = append(f.Deployers, n.Deployer)
			}
		}
	}
	return f
}

// draw lays a graph out and adds its links. Each receipt links to the address that href
// returns, and to its key. On a GET, each fold has a link that opens it.
func (v *visit) draw(g *graph, selected *node, href func(*node) string) *drawing {
	d := g.draw(v.nodeIndex("open", g))
	for i := range d.Rows {
		switch r := &d.Rows[i]; {
		case r.Fold == nil:
			r.Href = href(r.node)
			r.KeyHref = v.keyLink(r.KeyID)
			r.Selected = r.node == selected
		case v.r.Method != "POST":
			r.Href = v.Here("open", strconv.Itoa(r.Index)) + "#n" + strconv.Itoa(r.Index)
		}
	}
	return d
}

// keyLink returns the address of a key's page, or "" if the key is not pinned or the
// caller may not see it.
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
