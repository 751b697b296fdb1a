package registry

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

func TestEachVersionShowsWhatItsEventsLeft(t *testing.T) {
	names := []string{"acme", "globex", "initech"}
	rapid.Check(t, func(t *rapid.T) {
		var records []*Record
		snapshots := []*Snapshot{Build(nil)}
		for version := range int64(rapid.IntRange(1, 30).Draw(t, "events")) {
			id := rapid.ByteRange(0, 8).Draw(t, "subject")
			record := &Record{Event: api.Event{Version: version + 1}}
			if rapid.Bool().Draw(t, "is a key") {
				status := rapid.SampledFrom([]api.KeyStatus{api.StatusActive, api.StatusRevoked}).Draw(t, "status")
				record.Key = &api.Key{KeyID: receipt.KeyID{id}, Deployer: names[id%3], Status: status}
			} else {
				record.Deployer = &api.Deployer{Name: names[id%3], Suspended: id%2 == 0}
			}
			records, snapshots = append(records, record), append(snapshots, snapshots[version].Extend([]*Record{record}))
		}
		for version, then := range snapshots {
			keys, settings := map[receipt.KeyID]api.Key{}, map[string]api.Deployer{}
			for _, record := range records[:version] {
				if record.Key == nil {
					settings[record.Deployer.Name] = *record.Deployer
				} else if keys[record.Key.KeyID].Status != api.StatusRevoked { // a revocation is final
					keys[record.Key.KeyID] = *record.Key
				}
			}
			for _, s := range []*Snapshot{then, snapshots[len(records)].At(int64(version))} {
				for id := range byte(9) {
					want, pinned := keys[receipt.KeyID{id}]
					got := s.Key(receipt.KeyID{id})
					if pinned != (got != nil) || pinned && (*got != want || !slices.Contains(s.KeysOf(want.Deployer), got)) {
						t.Fatalf("at %d, key %d is %+v, want %+v", version, id, got, want)
					}
				}
				for _, name := range names {
					want, set := settings[name]
					if !set {
						want = api.DefaultDeployer(name)
					}
					if got := s.Deployer(name); got != want || s.HasDeployer(name) != (set || len(s.KeysOf(name)) > 0) {
						t.Fatalf("at %d, %s is %+v, want %+v", version, name, got, want)
					}
				}
			}
		}
	})
}
