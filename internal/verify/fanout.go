package verify

import (
	"strconv"

	"github.com/verifierd/verifierd/receipt"
)

// A child is an edge under a parent that has max_children. Its entry marks it
// as counted, and the parent's counter says how many are.
type child struct {
	placed
	counter StateKey
	limit   int64
}

func childOf(parent, r *receipt.Receipt, chain, position int) child {
	identity := r.ID
	if r.Segment != nil { // a stream's segments count as one child
		identity = receipt.Sum(appendTexts(nil, "stream", r.Deployer, r.SystemID, r.Context.TenantID, r.Segment.SessionID, r.InstanceID))
	}
	parentID := string(parent.ID[:])
	counted := Entry{stateKey("child", parentID, string(identity[:])), string(identity[:]), parent.ExpiresAt}
	return child{placed{counted, chain, position}, stateKey("children", parentID), *parent.MaxChildren}
}

// countChildren returns the counters as an accept would leave them, or the first child too many.
func countChildren(state *State, children []child) (counters map[StateKey]Entry, excess *child) {
	if len(children) == 0 {
		return nil, nil
	}
	counters = map[StateKey]Entry{}
	seen := map[[2]string]bool{}
	for i := range children {
		c := &children[i]
		edge := [2]string{string(c.counter[:]), c.Value}
		if state.value(c.Key) == c.Value || seen[edge] {
			continue
		}
		seen[edge] = true
		counter, ok := counters[c.counter]
		if !ok {
			counter = Entry{c.counter, state.value(c.counter), c.ExpiresAt}
		}
		count, err := strconv.ParseInt("0"+counter.Value, 10, 64)
		if err != nil || count >= c.limit {
			return nil, c
		}
		counter.Value = strconv.FormatInt(count+1, 10)
		counters[c.counter] = counter
	}
	return counters, nil
}
