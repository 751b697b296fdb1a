package lineage

import (
	"fmt"
	"slices"

	"github.com/verifierd/verifierd/internal/verify/persistent"
	"github.com/verifierd/verifierd/receipt"
)

// MaxJoinWork is the limit on the work of checking terms across joins. Each time that a
// chain brings in a joined receipt, that costs one, and one more for each entry of the
// receipt's depends_on and for each max_hops in force.
const MaxJoinWork = 100_000

// ErrTooMuchWork reports a check that was abandoned at [MaxJoinWork].
var ErrTooMuchWork = fmt.Errorf("checking the terms across this bundle's joins takes more than %d steps: join fewer chains under terms, or set max_hops on fewer receipts", MaxJoinWork)

// Budget counts work towards [MaxJoinWork]. The zero value has counted none, and a nil
// Budget has no limit.
type Budget struct{ spent int }

// IsExceeded reports whether a check was abandoned.
func (b *Budget) IsExceeded() bool { return b != nil && b.spent > MaxJoinWork }

func (b *Budget) spend(work int) error {
	if b != nil {
		b.spent += work
	}
	if b.IsExceeded() {
		return ErrTooMuchWork
	}
	return nil
}

// A sourceSet is an immutable set of the sources of one node. The zero value is empty.
type sourceSet struct {
	// of is the node. Its own id is not in the set yet, because co-signing changes it.
	of    *Node
	byID  persistent.Map[receipt.Hash, *source]
	names persistent.Map[lifecycleName, bool]
	size  int // the entries of both maps, and the counts of hops in them
}

// A lifecycleName is what a lifecycle refers to a receipt by.
type lifecycleName struct {
	isSystem bool // otherwise it is an instance
	name     string
}

// A source is a receipt as one chain sees it.
type source struct {
	*Node
	isJoined bool
	// hops is set for a joined source. It has the count from each origin that was in force
	// when the source was brought in. Later origins have it among their own sources.
	hops []int64
}

// hopsFrom returns the source's hops from the origin at this index. It returns false if
// the source came before the origin, and so has no such count.
func (s *source) hopsFrom(origin *Node, index int) (int64, bool) {
	switch {
	case s == nil:
		return 0, false
	case !s.isJoined:
		return s.Node.hops - origin.hops, s.depth >= origin.depth
	case index < len(s.hops):
		return s.hops[index], true
	}
	return 0, false
}

// A walk goes down a chain, and finds the sources that each receipt brings in.
type walk struct {
	sourceSet
	budget *Budget
	// origins returns the receipts from which to count the hops of what a node joins, root
	// first. Its result for a parent must be a prefix of its result for the child.
	origins func(*Node) []*Node
}

// pathAfter returns the nodes below an ancestor, down to n. A nil ancestor gives all.
func (n *Node) pathAfter(ancestor *Node) (path []*Node) {
	for ; n != ancestor; n = n.parent {
		path = append(path, n)
	}
	slices.Reverse(path)
	return path
}

// add takes the chain's next receipt, and returns the joined sources that are new with
// it. Those that it joins directly come first, so a source counts its hops by the
// fewest joins that reach it.
func (w *walk) add(n *Node) ([]*source, error) {
	if n.parent != nil {
		w.record(&source{Node: n.parent})
	}
	w.of = n
	var origins []*Node
	found := []*source{{Node: n}}
	for i := 0; i < len(found); i++ {
		joiner := found[i]
		for _, joined := range joiner.joined {
			fork, branch := w.newBranch(joined)
			if len(branch) > 0 && origins == nil {
				origins = w.origins(n)
			}
			for _, next := range branch {
				if err := w.budget.spend(1 + len(next.joined) + len(origins)); err != nil {
					return nil, err
				}
				fork = bringIn(next, fork, joiner, origins)
				w.record(fork)
				found = append(found, fork)
			}
		}
	}
	return found[1:], nil
}

// newBranch returns the part of a joined receipt's chain that is not in the set, root
// first, and the source that it forks from. That is nil if it has a root of its own.
func (w *walk) newBranch(joined *Node) (fork *source, branch []*Node) {
	for n := joined; n != nil; n = n.parent {
		fork = w.byID.Get(n.draft.ID)
		if fork != nil {
			break
		}
		branch = append(branch, n)
	}
	slices.Reverse(branch)
	return fork, branch
}

// bringIn returns a joined receipt as a source. From each origin, its hops count on
// from its parent if that has a count, and otherwise from the receipt that joined it.
func bringIn(n *Node, parent, joiner *source, origins []*Node) *source {
	s := &source{Node: n, isJoined: true, hops: make([]int64, len(origins))}
	for i, origin := range origins {
		from := parent
		hops, ok := from.hopsFrom(origin, i)
		if !ok {
			from = joiner
			hops, _ = from.hopsFrom(origin, i)
		}
		s.hops[i] = hops + hopBetween(from.Node, n)
	}
	return s
}

func (s *sourceSet) record(added *source) {
	s.byID = s.byID.With(added.draft.ID, added)
	s.size += 1 + len(added.hops)
}

// recordNames is apart from record, because counting hops needs no names.
func (s *sourceSet) recordNames(added *Node) {
	for _, name := range [...]lifecycleName{{false, added.draft.InstanceID}, {true, added.draft.SystemID}} {
		if !s.names.Get(name) {
			s.names = s.names.With(name, true)
			s.size++
		}
	}
}

// IndexGrowth returns how many entries [Node.CheckTerms] added to what the node keeps
// in memory, beyond those that it shares with its parent.
func (n *Node) IndexGrowth() int {
	if n.parent == nil {
		return n.index.size
	}
	return n.index.size - n.parent.index.size
}

// lifecycleNames returns the instances or the system that a lifecycle refers to.
func lifecycleNames(l *receipt.Lifecycle) (names []lifecycleName) {
	switch {
	case l.Event == receipt.LifecycleComposite:
		for _, instance := range l.Constituents {
			names = append(names, lifecycleName{false, instance})
		}
	case l.Event == receipt.LifecycleFineTune && l.BaseSystemID != nil:
		names = append(names, lifecycleName{true, *l.BaseSystemID})
	}
	return names
}
