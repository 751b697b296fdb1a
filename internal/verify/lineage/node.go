package lineage

import "github.com/verifierd/verifierd/receipt"

// Node is a receipt, linked to its parent and to the receipts that it joins. It sums up
// the hops and the terms of its ancestors, so that checking a child needs no walk
// through them. Once a node has a child or has been joined, it never changes, so the
// branches of a chain can share it.
type Node struct {
	draft  *receipt.Draft
	parent *Node
	joined []*Node

	depth int
	hops  int64     // the changes of deployer from the root to here
	terms *inForce  // what binds its children, or nil
	index sourceSet // the sources of this node or of an ancestor, if a check needed them
}

// NewNode returns the node of a receipt. The parent is nil for a root, and joined has
// the nodes of its depends_on, in that order. It checks nothing: see [Node.CheckTerms].
func NewNode(draft *receipt.Draft, parent *Node, joined []*Node) *Node {
	n := &Node{draft: draft, parent: parent, joined: joined}
	if parent != nil {
		n.depth = parent.depth + 1
		n.hops = parent.hops + hopBetween(parent, n)
		n.terms = parent.terms
		n.index = parent.index
	}
	if draft.Terms != nil {
		n.terms = n.terms.narrowedBy(n)
	}
	return n
}

// Seal replaces the draft that the node was checked with by the one that was signed,
// whose id differs if it was co-signed. Call it before the node is shared.
func (n *Node) Seal(signed *receipt.Draft) { n.draft = signed }

// hopBetween returns 1 if the two receipts have different deployers, and otherwise 0.
func hopBetween(from, to *Node) int64 {
	if from.draft.Deployer == to.draft.Deployer {
		return 0
	}
	return 1
}

// Graph holds the nodes of a bundle's receipts by id. Add them in the bundle's order.
type Graph map[receipt.Hash]*Node

// Add returns the node of a receipt under its parent, and whether that node is new. A
// receipt that several chains repeat has one node. A dependency that is not in the
// graph is left out.
func (g Graph) Add(r *receipt.Receipt, parent *Node) (node *Node, isNew bool) {
	earlier := g[r.ID]
	if earlier != nil && earlier.parent == parent {
		return earlier, false
	}
	var joined []*Node
	for _, id := range r.DependsOn {
		if dependency := g[id]; dependency != nil {
			joined = append(joined, dependency)
		}
	}
	node = NewNode(&r.Draft, parent, joined)
	if earlier == nil {
		g[r.ID] = node
	}
	return node, true
}

// MaxHops returns the most hops that any source of the bundle's leaf is from the root.
// The bundle must have passed the lineage check.
func MaxHops(bundle *receipt.Bundle) (most int64) {
	if len(bundle.AuxiliaryChains) == 0 {
		for i, r := range bundle.Chain[1:] {
			if r.Deployer != bundle.Chain[i].Deployer {
				most++
			}
		}
		return most
	}
	graph := Graph{}
	var leaf *Node
	for _, chain := range bundle.Chains() {
		leaf = nil
		for _, r := range chain {
			leaf, _ = graph.Add(r, leaf)
		}
	}
	path := leaf.pathAfter(nil)
	w := walk{origins: func(*Node) []*Node { return path[:1] }}
	for _, n := range path {
		brought, _ := w.add(n) // A walk without a budget cannot fail.
		for _, source := range brought {
			most = max(most, source.hops[0])
		}
	}
	return max(most, leaf.hops)
}
