package console

import (
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// A node is one receipt in a graph.
type node struct {
	*receipt.Receipt
	// Label is the receipt's position in its chain, with a prefix if it is on a branch.
	Label string
	// Index is the node's position in the drawing, from the top.
	Index   int
	Consent api.Consent
	// Fault is the reason that the receipt fails, or empty if it does not.
	Fault api.Reason
	// Parent is nil at the top of a chain.
	Parent *node
	// Joins are the last receipts of the branches that it brings in.
	Joins []*node

	branch *branch // nil on the main chain
}

// A branch holds the receipts of an auxiliary chain that are not already shown in another
// chain.
type branch struct {
	nodes []*node
	// fork and join are on the main chain. Either may be nil.
	fork, join *node
	column     int
	// drawn is false if no column was free for the branch's lines.
	drawn bool
}

// A graph is a bundle as one list, with each branch below the receipt that it leaves.
type graph struct {
	nodes, main []*node
	branches    []*branch
}

// A location identifies a receipt in a bundle, by its chain and its position there.
type location struct{ chain, position int }

// newGraph builds the graph of a bundle. The main chain's positions are numbered from
// first.
func newGraph(bundle *receipt.Bundle, first int, faults map[location]api.Reason) *graph {
	g := new(graph)
	shown := map[receipt.Hash]*node{}
	var parent *node
	for position, r := range bundle.Chain {
		parent = &node{Receipt: r, Label: fmt.Sprint(first + position), Parent: parent, Fault: faults[location{receipt.MainChain, position}]}
		g.main = append(g.main, parent)
		shown[r.ID] = parent
	}
	for index, chain := range bundle.AuxiliaryChains {
		b := new(branch)
		parent = nil
		for position, r := range chain {
			fault := faults[location{index, position}]
			if same := shown[r.ID]; same != nil && b.nodes == nil && fault == "" {
				parent = same
				if same.branch == nil {
					b.fork = same
				}
				continue
			}
			parent = &node{Receipt: r, Label: fmt.Sprintf("b%d.%d", index, position), Parent: parent, Fault: fault, branch: b}
			b.nodes = append(b.nodes, parent)
			if shown[r.ID] == nil {
				shown[r.ID] = parent
			}
		}
		if b.nodes != nil {
			g.branches = append(g.branches, b)
		}
	}
	g.order()
	g.findJoins(shown)
	return g
}

func (g *graph) order() {
	leaving := map[*node][]*node{}
	for _, b := range g.branches {
		leaving[b.fork] = append(leaving[b.fork], b.nodes...)
	}
	g.nodes = leaving[nil]
	for _, n := range g.main {
		g.nodes = append(append(g.nodes, n), leaving[n]...)
	}
	for index, n := range g.nodes {
		n.Index = index
	}
	slices.SortFunc(g.branches, func(a, b *branch) int { return a.nodes[0].Index - b.nodes[0].Index })
}

// findJoins ties each branch to the first receipt of the main chain that uses it.
func (g *graph) findJoins(byID map[receipt.Hash]*node) {
	byInstance, bySystem := map[string]*node{}, map[string]*node{}
	for _, n := range g.nodes {
		if n.branch == nil {
			var used []*node
			for _, id := range n.DependsOn {
				used = append(used, byID[id])
			}
			for _, instance := range n.Lifecycle.Constituents {
				used = append(used, byInstance[instance])
			}
			if base := n.Lifecycle.BaseSystemID; base != nil {
				used = append(used, bySystem[*base])
			}
			for _, source := range used {
				if source != nil && source.branch != nil && source.branch.join == nil && source.branch.last().Index < n.Index {
					source.branch.join = n
					n.Joins = append(n.Joins, source.branch.last())
				}
			}
		}
		byInstance[n.InstanceID] = n
		bySystem[n.SystemID] = n
	}
}

func (b *branch) last() *node { return b.nodes[len(b.nodes)-1] }

// end returns the index at which the branch's line stops.
func (b *branch) end() int {
	if b.join != nil {
		return b.join.Index
	}
	return b.last().Index
}

// Starts reports whether the receipt is the first of a branch.
func (n *node) Starts() bool { return n.branch != nil && n.branch.nodes[0] == n }

// Captioned reports whether the edge to the parent needs a caption.
func (n *node) Captioned() bool { return n.Edge() != "plain" || n.Starts() || n.Joins != nil }

// Cosigned reports whether the receipt carries co-signatures, whether or not they are
// valid.
func (n *node) Cosigned() bool {
	return n.ChainProof.Design == receipt.SignedDAG && len(n.ChainProof.CoSigners) > 0
}

// CoSigners returns the co-signers' names, cut to the most that a valid receipt can have.
func (n *node) CoSigners() []string {
	return n.ChainProof.CoSigners[:min(len(n.ChainProof.CoSigners), receipt.MaxCoSigners)]
}

// Edge classifies the edge to the parent. Only a verdict records that consent was waived.
// Elsewhere, an edge between deployers that nobody co-signed is "bare".
func (n *node) Edge() string {
	switch {
	case n.Parent == nil:
		return ""
	case n.Consent == api.ConsentWaived:
		return "waived"
	case n.Cosigned():
		return "cosigned"
	case n.Deployer != n.Parent.Deployer:
		return "bare"
	}
	return "plain"
}
