package continuity

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/postgres"
)

// A lane has one transaction at a time, and each confirms what came before it.
// So a later step proves an earlier one, even if its own outcome is unknown.
// Transactions that overlap prove nothing of each other, and take different lanes.
type lane struct {
	id   uuid.UUID
	step int64 // the last that was sent
}

// marks holds a step for each of some lanes.
type marks map[uuid.UUID]int64

func (m marks) arrays() (lanes []pgtype.UUID, steps []int64) {
	for id, step := range m {
		lanes, steps = append(lanes, postgres.UUID(id)), append(steps, step)
	}
	return lanes, steps
}

// add keeps the later step of each lane.
func (m marks) add(other marks) {
	for id, step := range other {
		m[id] = max(m[id], step)
	}
}

type memory struct {
	mu   sync.Mutex
	idle []*lane
	// known are the confirmed marks that no later one vouches for. The map is replaced, never changed.
	known marks
	// untidy has, for each lane that may hold rows to delete, the step from which it does.
	untidy marks

	saved    marks // Save's alone
	surveyed bool  // Tidy's alone
}

// A turn is one transaction's use of a lane.
type turn struct {
	*lane
	known  marks
	marked bool
}

func (t *turn) mark(tx *postgres.Tx) {
	t.step, t.marked = t.step+1, true
	tx.Queue("INSERT INTO commit_marks (lane, step) VALUES ($1::uuid, $2::bigint)", postgres.UUID(t.id), t.step)
}

func (m *memory) begin() *turn {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.idle) == 0 {
		return &turn{lane: &lane{id: uuid.New()}, known: m.known}
	}
	last := len(m.idle) - 1
	t := &turn{lane: m.idle[last], known: m.known}
	m.idle = m.idle[:last]
	return t
}

// end remembers no commit whose outcome is unknown: a failover may rightly lose that.
func (m *memory) end(t *turn, committed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.idle = append(m.idle, t.lane)
	if !t.marked {
		return
	}
	if _, noted := m.untidy[t.id]; !noted {
		m.untidy[t.id] = t.step - 1
	}
	if committed {
		m.known = maps.Clone(m.known)
		maps.DeleteFunc(m.known, func(id uuid.UUID, step int64) bool { return t.known[id] == step })
		m.known[t.id] = t.step
	}
}

func (m *memory) knownMarks() marks {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known
}

// Open recalls the marks that the data directory and the state directory hold, if any.
func Open(config Config) (*Guard, error) {
	saved, err := readMarks(config.DataDir, config.File)
	if err != nil {
		return nil, err
	}
	g := &Guard{Config: config, memory: memory{known: marks{}, untidy: marks{}, saved: saved}}
	g.known.add(saved)
	g.openHighWater()
	return g, nil
}

// Save writes the marks to the data directory. It is not for concurrent use.
func (g *Guard) Save() error {
	known := g.knownMarks()
	if maps.Equal(known, g.saved) {
		return nil
	}
	g.FlushHighWater()
	text, err := json.Marshal(known)
	if err == nil {
		err = g.DataDir.Write(g.File, string(text))
	}
	if err == nil {
		g.saved = known
	}
	return err
}

// survey finds the lanes that replicas left untidy when they stopped. The last
// mark of each stays for ever, since some data directory may remember it.
func (g *Guard) survey(ctx context.Context, pool *pgxpool.Pool) error {
	rows, _ := pool.Query(ctx, "SELECT lane FROM commit_marks GROUP BY lane HAVING count(*) > 1")
	lanes, err := pgx.CollectRows(rows, pgx.RowTo[pgtype.UUID])
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, id := range lanes {
		g.untidy[id.Bytes] = 0
	}
	g.surveyed = err == nil
	return err
}

// Tidy deletes all but the newest mark of each lane that has moved, and the
// first time of every lane. It is not for concurrent use.
func (g *Guard) Tidy(ctx context.Context, pool *pgxpool.Pool) error {
	if !g.surveyed {
		if err := g.survey(ctx, pool); err != nil {
			return err
		}
	}
	g.mu.Lock()
	untidy := g.untidy
	g.untidy = marks{}
	g.mu.Unlock()
	if len(untidy) == 0 {
		return nil
	}
	err := postgres.Transact(ctx, pool, func(tx *postgres.Tx) error {
		// In order, so that replicas cannot deadlock.
		for _, id := range slices.SortedFunc(maps.Keys(untidy), func(a, b uuid.UUID) int { return bytes.Compare(a[:], b[:]) }) {
			tx.Queue(`DELETE FROM commit_marks WHERE lane = $1::uuid AND step >= $2::bigint
				AND step < (SELECT max(step) FROM commit_marks WHERE lane = $1::uuid)`, postgres.UUID(id), untidy[id])
		}
		return nil
	})
	if err != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		maps.Copy(g.untidy, untidy)
	}
	return err
}
