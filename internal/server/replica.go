package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/verifierd/verifierd/internal/auth/authn"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/internal/investigate"
	"github.com/verifierd/verifierd/internal/ledger/search"
	"github.com/verifierd/verifierd/internal/ops/backup"
	"github.com/verifierd/verifierd/internal/ops/retention"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/registry/journal"
	"github.com/verifierd/verifierd/internal/replaystore"
	"github.com/verifierd/verifierd/internal/server/admission"
	"github.com/verifierd/verifierd/internal/server/console"
	"github.com/verifierd/verifierd/internal/server/httpapi"
	"github.com/verifierd/verifierd/internal/service"
	"github.com/verifierd/verifierd/internal/translog"
)

// Each kind of work has connections of its own, so that none can starve another.
const (
	commitConnections     = service.Committers + 2 // and for reading a first verdict again
	registryConnections   = 4
	readConnections       = 4
	backgroundConnections = 4
)

// minAdminTokenLength keeps a chosen token from being guessed.
const minAdminTokenLength = 32

// Replica is the whole service on one database, short of a listener.
type Replica struct {
	Handler http.Handler
	API     *httpapi.API

	config  *Config
	pools   map[string]*pgxpool.Pool // by the name that metrics give them
	closers []func()
}

// Open migrates the database at config.DatabaseURL, and starts a replica on it.
func Open(ctx context.Context, config *Config) (*Replica, error) {
	r := &Replica{config: config}
	if err := r.open(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Replica) open(ctx context.Context) (err error) {
	var commits, registryPool, reads, background *pgxpool.Pool
	link := postgres.NewLink(r.config.DatabaseURL, r.config.Log)
	for pool, size := range map[**pgxpool.Pool]int32{
		&commits: commitConnections, &registryPool: registryConnections, &reads: readConnections, &background: backgroundConnections,
	} {
		if *pool, err = link.Connect(ctx, size); err != nil {
			return err
		}
		r.closers = append(r.closers, (*pool).Close)
	}
	r.inBackground(link.Watch)
	if !r.config.Continuity.AssumeDurableStorage {
		if err := postgres.CheckDurable(ctx, background); err != nil {
			return err
		}
	}
	if err := backup.CheckFinished(ctx, background); err != nil {
		return err
	}
	if err := postgres.Migrate(ctx, background); err != nil {
		return err
	}
	merkle, err := translog.Open(ctx, translog.Config{
		Pool: background, KeyFile: cmp.Or(r.config.LogKeyFile, r.config.DataDir.Path(datadir.LogKey)), DataDir: r.config.DataDir,
		Continuity: r.config.Continuity, Log: r.config.Log,
	})
	if err != nil {
		return err
	}
	keys, err := registry.Open(ctx, registryPool, merkle.Keyring, r.config.Log)
	if err != nil {
		return err
	}
	if err := merkle.Start(ctx); err != nil {
		return err
	}
	keys.LogKey, keys.Guard = merkle.PublicKey(), merkle.Guard
	r.inBackground(merkle.Run) // before the service, so that it stops after the last commit
	keys.Journal = journal.New(r.config.DataDir, keys.Cached().RowKeys())
	if err := keys.Bootstrap(ctx, r.firstAdminToken); err != nil {
		return err
	}
	keys.UpdateJournal()
	r.inBackground(everySecond(func(context.Context) { keys.UpdateJournal() }))
	if keep := r.config.Retention; keep > 0 {
		if err := retention.Claim(ctx, background, keep, r.config.Log); err != nil {
			return err
		}
		r.inBackground((&retention.Dropper{Pool: background, Registry: keys, Translog: merkle, Keep: keep, Log: r.config.Log}).Run)
	}
	verifier := service.Start(service.Config{Pool: commits, Registry: keys, Limits: r.config.Limits, Log: r.config.Log, Now: r.config.Now, Telemetry: r.config.Telemetry})
	r.closers = append(r.closers, verifier.Stop)
	r.API = &httpapi.API{Service: verifier, Registry: keys, Translog: merkle, Reads: reads, Log: r.config.Log}
	r.API.Telemetry = r.config.Telemetry
	r.API.Gate = admission.New(r.config.Admission)
	// Sessions use the registry's pool, so that slow searches cannot keep an admin from revoking a key.
	r.API.Auth = &authn.Authenticator{Registry: keys, Pool: registryPool, Alarm: merkle.Keyring.Alarm, Now: verifier.Now}
	r.API.Investigator = &investigate.Investigator{Pool: reads, Registry: keys, TimeLimit: investigate.DefaultTimeLimit, Verifier: verifier.Verifier, Now: verifier.Now}
	r.inBackground((&search.Indexer{Pool: background, Log: r.config.Log, Sizes: search.DefaultSizes}).Run)

	r.pools = map[string]*pgxpool.Pool{"commits": commits, "registry": registryPool, "reads": reads, "background": background}
	r.inBackground(replaystore.NewPruner(background, r.config.Log).Run)
	r.inBackground(everySecond(r.evictStalled))
	r.inBackground(every(forgedRowsInterval, r.reportForgedRows))

	router := r.API.Handler()
	router.Mount(console.Root, console.New(r.API))
	r.Handler = router
	return nil
}

// inBackground runs a loop until the replica closes.
func (r *Replica) inBackground(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	r.closers = append(r.closers, func() {
		cancel()
		running.Wait()
	})
}

func (r *Replica) firstAdminToken() (string, error) {
	if chosen := r.config.AdminToken; chosen != "" {
		if len(chosen) < minAdminTokenLength {
			return "", fmt.Errorf("VERIFIERD_ADMIN_TOKEN must have %d characters or more", minAdminTokenLength)
		}
		return chosen, nil
	}
	secret := registry.NewSecret()
	if err := r.config.DataDir.WriteSecret(datadir.AdminToken, secret); err != nil {
		return "", fmt.Errorf("saving the first admin token: %w", err)
	}
	r.config.Log.Info("made the first admin token", "file", r.config.DataDir.Path(datadir.AdminToken))
	return secret, nil
}

// Close finishes the commits that are queued, and disconnects.
func (r *Replica) Close() {
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
	r.closers = nil
}
