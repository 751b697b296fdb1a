package investigate

import (
	"cmp"
	"slices"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/receipt"
)

// A trace lists a receipt and every stored receipt that it derives from. Each step comes after
// its own sources.
type trace struct {
	steps []*api.TraceStep
	// complete means that no source is missing from the store.
	complete bool
	// valid reports whether the receipt's history passes the checks now.
	valid bool
}

// trace builds the trace of a receipt, by following parents, joins and the earlier segments of
// streams.
func (rd *reader) trace(id receipt.Hash) (*trace, error) {
	history, err := rd.trail(id, api.MaxHistoryDepth)
	if err != nil {
		return nil, err
	}
	return rd.traceOf(history, history.valid())
}

// traceOf builds the trace of a history's last receipt.
func (rd *reader) traceOf(history *trail, valid bool) (*trace, error) {
	id := history.Chain.Leaf().ID
	t := &tracer{
		reader:  rd,
		trace:   trace{complete: true, valid: valid},
		leaf:    id,
		scopes:  map[receipt.Hash]*nameScope{},
		visited: map[receipt.Hash]bool{},
		tools:   map[toolCall]string{},
	}
	t.addScope(history)
	if err := t.visit(id); err != nil {
		return nil, err
	}
	// Not a pointer into the tracer, which would keep its maps in memory.
	return new(t.trace), nil
}

// A tracer builds one trace, depth first.
type tracer struct {
	reader *reader
	trace  trace
	leaf   receipt.Hash
	// scopes holds, for each receipt of the histories read so far, the scope of the names that it uses.
	scopes  map[receipt.Hash]*nameScope
	visited map[receipt.Hash]bool
	tools   map[toolCall]string
}

// A nameScope resolves the instances and systems that lifecycle events refer to by name, within
// one history. Each segment of a stream has its own history, with its own auxiliary chains.
type nameScope struct {
	branches map[mention]receipt.Hash // the receipts of the auxiliary chains
	missing  wants                    // the mentions that no stored receipt answers
}

// addScope makes a history the scope of each of its receipts that has none yet.
func (t *tracer) addScope(history *trail) {
	scope := &nameScope{branches: map[mention]receipt.Hash{}, missing: wants{}}
	scope.missing.pass(history.Chain)
	for _, branch := range slices.Backward(history.AuxiliaryChains) {
		scope.missing.pass(branch)
	}
	for _, branch := range history.AuxiliaryChains {
		for _, r := range branch {
			for _, m := range mentionsOf(r) {
				scope.branches[m] = r.ID
			}
		}
	}
	for r := range history.Receipts() {
		if t.scopes[r.ID] == nil {
			t.scopes[r.ID] = scope
		}
	}
}

// resolve returns the id of the receipt that r joins through a mention. It reports false if the
// mention names an ancestor, which is in the trace already, or names nothing that is stored.
func (t *tracer) resolve(r *receipt.Receipt, m mention) (id receipt.Hash, joins bool, err error) {
	if m.instance == "" && m.system == "" {
		return m.id, true, nil
	}
	if t.scopes[r.ID] == nil {
		history, err := t.reader.trail(r.ID, api.MaxHistoryDepth)
		if err != nil {
			return id, false, err
		}
		t.addScope(history)
	}
	scope := t.scopes[r.ID]
	if scope.missing[m] {
		t.trace.complete = false
	}
	id, joins = scope.branches[m]
	return id, joins, nil
}

// A toolCall identifies a call. Its id is unique only within one instance.
type toolCall struct{ deployer, instance, id string }

// visit adds the sources of a receipt, and then the receipt.
func (t *tracer) visit(id receipt.Hash) error {
	if t.visited[id] {
		return nil
	}
	found, err := t.find(id)
	if found == nil {
		return err
	}
	t.visited[id] = true
	if len(t.visited) > api.MaxTraceSteps {
		return errkind.Unprocessable.Errorf("the trace of receipt %s has more than %d steps: compare receipts nearer to the start", t.leaf, api.MaxTraceSteps)
	}
	// Steps keep their bundles in memory, even once the reader's cache has dropped them.
	if limit := 2 * maxCachedBytes; t.reader.meter.used > limit {
		return errkind.Unprocessable.Errorf("the bundles that hold these traces exceed %d MiB: compare receipts nearer to the start", limit>>20)
	}
	r := found.envelopes[0] // they differ only in their signatures
	var sources []receipt.Hash
	if found.parent != nil {
		sources = append(sources, *found.parent)
	}
	if r.Segment != nil && r.Segment.Prev != nil {
		sources = append(sources, *r.Segment.Prev)
	}
	joined, err := t.joinedBy(r)
	if err != nil {
		return err
	}
	for _, source := range slices.Concat(sources, idsOf(joined)) {
		if err := t.visit(source); err != nil {
			return err
		}
	}
	t.add(r)
	return nil
}

// find returns nil, and marks the trace incomplete, if the receipt is not stored.
func (t *tracer) find(id receipt.Hash) (*link, error) {
	found, err := t.reader.link(id, 0)
	if found == nil {
		t.trace.complete = false
	}
	return found, err
}

// joinedBy returns the receipts that r joins, sorted by agent, because parallel
// branches finish in a different order in each run.
func (t *tracer) joinedBy(r *receipt.Receipt) (joined receipt.Chain, err error) {
	for _, m := range mentionedBy(r) {
		id, joins, err := t.resolve(r, m)
		if err != nil {
			return nil, err
		}
		if !joins {
			continue
		}
		found, err := t.find(id)
		if err != nil {
			return nil, err
		}
		if found != nil {
			joined = append(joined, found.envelopes[0])
		}
	}
	slices.SortStableFunc(joined, func(a, b *receipt.Receipt) int {
		return cmp.Or(cmp.Compare(a.Deployer, b.Deployer), cmp.Compare(a.SystemID, b.SystemID))
	})
	return joined, nil
}

func (t *tracer) add(r *receipt.Receipt) {
	step := &api.TraceStep{
		Index: len(t.trace.steps), ReceiptID: r.ID, Deployer: r.Deployer, SystemID: r.SystemID, InstanceID: r.InstanceID,
		OutputHash: r.OutputHash, OutputSalted: r.OutputSalted, Event: r.Event,
	}
	if r.Event != nil {
		call := toolCall{r.Deployer, r.InstanceID, r.Event.CallID}
		if r.Event.Type == receipt.EventToolCall {
			t.tools[call] = r.Event.Tool.Name
		}
		step.Tool = t.tools[call]
	}
	t.trace.steps = append(t.trace.steps, step)
}
