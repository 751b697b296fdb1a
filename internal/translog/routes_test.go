package translog_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/testkit/ledgertest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func acceptOne(t *testing.T, consumer *servertest.Caller, signer *attest.Signer) (evidencePath string) {
	t.Helper()
	chain, err := signer.Sign(t.Context(), attest.Statement{System: "planner", Output: []byte("plan")})
	if err != nil {
		t.Fatal(err)
	}
	verdict := consumer.Verify(chain, "plan")
	if !verdict.Accepted {
		t.Fatal(verdict.Detail)
	}
	return "/verdicts/" + verdict.ID.String() + "/evidence"
}

func TestTheLogsRoutes(t *testing.T) {
	s := servertest.Start(t)
	anyone, billing := &servertest.Caller{T: t, URL: s.URL}, s.Admin.Enrol("billing", api.RoleConsumer)
	path := acceptOne(t, billing, s.Admin.Pin("acme"))
	file := servertest.Decode[api.Evidence](billing.At(s.Another().URL).Do("GET", path, nil), http.StatusOK)
	if got := anyone.Do("GET", "/log/checkpoint", nil).Want(http.StatusOK).Body; string(got) != file.Log.Checkpoint || file.Log.Index != 3 {
		t.Errorf("the checkpoint is %q, but the evidence has %+v", got, file.Log)
	}
	if got := anyone.Do("GET", "/log/key", nil).Want(http.StatusOK).Body; string(got) != s.API.Translog.Key.String()+"\n" {
		t.Errorf("the key is %q", got)
	}
	for query, status := range map[string]int{
		"from=1&to=4": 200, "from=0&to=4": 200, "from=4&to=4": 200, "from=0&to=0": 200,
		"from=1&to=5": 400, "from=3&to=2": 400, "from=-1&to=2": 400, "from=1": 400, "to=1": 400, "from=x&to=2": 400,
	} {
		billing.Do("GET", "/log/consistency?"+query, nil).Want(status)
	}
	anyone.Do("GET", "/log/consistency?from=1&to=2", nil).Want(http.StatusUnauthorized)
	anyone.Do("GET", path, nil).Want(http.StatusUnauthorized)
	s.Admin.Enrol("shipping", api.RoleConsumer).Do("GET", path, nil).Want(http.StatusNotFound)
	s.Admin.Enrol("soc", api.RoleResponder).Do("GET", path, nil).Want(http.StatusOK)

	pin := map[string]any{"deployer": "acme", "public_key": s.API.Translog.PublicKey()}
	s.Admin.Do("POST", "/admin/keys", pin).Want(http.StatusConflict)
	s.Admin.Do("POST", "/admin/keys/apply", map[string]any{"keys": []any{pin}}).Want(http.StatusConflict)
}

func TestAReplicaThatRefusesToSignSaysSoAndGoesOnGivingVerdicts(t *testing.T) {
	s := servertest.Start(t)
	acme := s.Admin.Pin("acme")
	path := acceptOne(t, s.Admin, acme)
	s.Admin.Do("GET", path, nil).Want(http.StatusOK)
	tamper := func(sql string) {
		if _, err := s.API.Reads.Exec(t.Context(), "SET LOCAL session_replication_role = replica; "+sql); err != nil {
			t.Fatal(err)
		}
	}
	ledgertest.UnpackAll(t.Context(), s.API.Reads)
	tamper("UPDATE verdicts SET inputs = inputs || ' '")
	s.Admin.Do("GET", path, nil).Want(http.StatusInternalServerError)

	tamper("UPDATE log_checkpoints SET note = 'damaged'")
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		ready := servertest.Decode[map[string]string](s.Admin.Do("GET", "/readyz", nil), http.StatusOK)
		if ready["status"] == "degraded" && strings.Contains(ready["log"], "fork") {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("/readyz says %v", ready)
		}
	}
	acceptOne(t, s.Admin, acme)
}
