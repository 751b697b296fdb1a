//go:build external

package operations_test

import (
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/faulttest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestExternalPgBouncerWithoutPreparedStatementsNeedsNoSetting(t *testing.T) {
	t.Parallel()
	url := faulttest.URL(faulttest.StartBouncer(t, faulttest.StartPostgres(t).Address).Address)
	first := servertest.Start(t, on(url))
	second := first.Another()
	acme := first.Admin.Pin("acme")
	for range 10 {
		chain := sign(t, acme, attest.Statement{Lifetime: time.Hour})
		retain(first.Admin, "/verify", chain)
		if got := second.Admin.Verify(chain, "text").Reason; got != api.NonceReplayed {
			t.Fatalf("a replay got %q", got)
		}
	}
	verifierd(t, 0, "audit", "--database-url", url)

	// An operator who insists on prepared statements is told why they fail.
	insisting := url + "&default_query_exec_mode=cache_statement"
	first.Close()
	second.Close()
	var err error
	eventually(t, "a prepared statement to fail", func() bool {
		pool := connect(t, insisting)
		defer pool.Close()
		err = postgres.CheckCommit(t.Context(), pool)
		return err != nil
	})
	wantText(t, err.Error(), "PgBouncer", "default_query_exec_mode=exec")
}
