package overload_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/verifierd/verifierd/internal/testkit/binarytest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func get(url string) (int, string) {
	response := must.Get(http.Get(url)) //nolint:bodyclose // it is closed below
	defer response.Body.Close()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

func TestMetricsCountWhatHappenedAndHoldNoCallersText(t *testing.T) {
	s := binarytest.Serve(t, t.TempDir(), "--database-url", pgtest.URL(t), "--metrics-listen", "127.0.0.1:0")
	base := s.AwaitLog(regexp.MustCompile(`(http://\S+)/metrics`))[1]
	body := request(t, s.Admin.Pin("canary"))
	s.Admin.Do("GET", "/admin/deployers/canary", nil).Want(http.StatusOK)
	s.Admin.Do("POST", "/verify", body).Want(http.StatusOK)
	s.Admin.Do("POST", "/verify", body).Want(http.StatusUnprocessableEntity)
	get(s.URL + "/canary")
	must.Get(http.DefaultClient.Do(must.Get(http.NewRequest("CANARY", s.URL+"/verify", nil)))).Body.Close() //nolint:bodyclose // it is closed here

	var metrics string
	for _, line := range []string{
		`verifierd_requests_total{method="POST",route="/verify",status="200"} 1`,
		`verifierd_requests_total{method="POST",route="/verify",status="422"} 1`,
		`verifierd_requests_total{method="GET",route="/admin/deployers/{name}",status="200"} 1`,
		`verifierd_requests_total{method="other",route="unmatched",status="404"} 1`,
		`verifierd_requests_total{method="other",route="unmatched",status="405"} 1`,
		`verifierd_request_seconds_count{method="POST",route="/verify"} 2`,
		`verifierd_verdicts_total{reason="accepted"} 1`, `verifierd_verdicts_total{reason="nonce_replayed"} 1`,
		`verifierd_commit_group_size_sum 2`, `verifierd_commit_seconds_count{outcome="committed"} 2`,
		`verifierd_registry_version 2`, `verifierd_pool_connections_max{pool="reads"} `, `verifierd_log_backlog 0`,
		`verifierd_index_backlog `, `verifierd_prune_floor_timestamp_seconds 0`, `go_gc_gomemlimit_bytes 7.`,
	} {
		await(t, "the metrics have "+line, func() bool {
			_, metrics = get(base + "/metrics")
			return strings.Contains(metrics, "\n"+line)
		})
	}
	if strings.Contains(strings.ToLower(metrics), "canary") || strings.Contains(metrics, " NaN") {
		t.Errorf("a caller's text or a failed query is in the metrics:\n%s", metrics)
	}
	manual := string(must.Get(os.ReadFile("../../docs/monitoring.md")))
	for _, match := range regexp.MustCompile(`# TYPE (verifierd_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("the manual lacks %s", match[1])
		}
	}
	for url, want := range map[string]int{
		base + "/debug/pprof/heap": 200, base + "/debug/pprof/cmdline": 404, s.URL + "/metrics": 404, s.URL + "/debug/pprof/heap": 404,
	} {
		if status, _ := get(url); status != want {
			t.Errorf("%s gave %d, want %d", url, status, want)
		}
	}
}

func TestTracesContinueTheCallers(t *testing.T) {
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4700"
	var (
		mu    sync.Mutex
		names []string
	)
	stub := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collector.ExportTraceServiceRequest
		must.Do(proto.Unmarshal(must.Get(io.ReadAll(r.Body)), &export))
		if strings.Contains(export.String(), "canary") {
			t.Errorf("a caller's text is in %s", &export)
		}
		mu.Lock()
		defer mu.Unlock()
		for _, span := range export.ResourceSpans[0].ScopeSpans[0].Spans {
			if hex.EncodeToString(span.TraceId) == traceID {
				names = append(names, span.Name)
			}
		}
	}))
	defer stub.Close()
	dir := t.TempDir()
	cmd := binarytest.Command(t, "verifierd", "serve", "--listen", "127.0.0.1:0", "--data-dir", dir, "--database-url", pgtest.URL(t))
	cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+stub.URL, "OTEL_BSP_SCHEDULE_DELAY=20")
	s := binarytest.Start(t, cmd, dir)
	body := request(t, s.Admin.Pin("canary"))
	s.Admin.Do("GET", "/admin/deployers/canary", nil).Want(http.StatusOK) // loads the key, so that one judgement is enough
	s.Admin.Do("POST", "/verify", body, "traceparent", "00-"+traceID+"-00f067aa0ba902b7-01", "tracestate", "canary=1").Want(http.StatusOK)
	await(t, "the collector has the request's spans", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return slices.Equal(names, []string{"parse", "judge", "commit", "POST /verify"})
	})
	must.Do(s.Stop())
}

// certify writes a certificate and its key, as an editor on Windows would save them.
func certify(certFile, keyFile string, template *x509.Certificate) {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template.SerialNumber, template.NotAfter = big.NewInt(1), time.Now().Add(time.Hour)
	for path, block := range map[string]*pem.Block{
		certFile: {Type: "CERTIFICATE", Bytes: must.Get(x509.CreateCertificate(rand.Reader, template, template, public, private))},
		keyFile:  {Type: "PRIVATE KEY", Bytes: must.Get(x509.MarshalPKCS8PrivateKey(private))},
	} {
		must.Do(os.WriteFile(path, []byte("\uFEFF"+strings.ReplaceAll(string(pem.EncodeToMemory(block)), "\n", "\r\n")), 0o600))
	}
}

func TestTLSFollowsARenewedCertificate(t *testing.T) {
	dir := t.TempDir()
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	certify(certFile, keyFile, &x509.Certificate{DNSNames: []string{"*.verifierd.test"}})
	s := binarytest.Serve(t, dir, "--database-url", pgtest.URL(t), "--tls-cert", certFile, "--tls-key", keyFile)
	run := func(want string, args ...string) {
		t.Helper()
		cmd := binarytest.Command(t, "verifierd", args...)
		cmd.Env = append(cmd.Env, "VERIFIERD_TOKEN="+s.Admin.Token)
		if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), want) {
			t.Fatalf("%q printed %s, want %q", args, out, want)
		}
	}
	const listed = `"name":`
	run(listed, "tokens", "list", "--json", "--data-dir", dir)
	run(`"status":"ok"`, "health", "--data-dir", dir)

	must.Do(os.WriteFile(keyFile, nil, 0o600))
	s.AwaitLog(regexp.MustCompile("keeping the TLS certificate"))
	run(listed, "tokens", "list", "--json", "--data-dir", dir)
	run("unencrypted key", "serve", "--listen", "127.0.0.1:0", "--data-dir", dir, "--tls-cert", certFile, "--tls-key", keyFile)
	run("give both", "serve", "--listen", "127.0.0.1:0", "--data-dir", dir, "--tls-cert", certFile)

	certify(certFile, keyFile, &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}})
	s.AwaitLog(regexp.MustCompile("renewed the TLS certificate"))
	run(listed, "tokens", "list", "--json", "--data-dir", dir)
	run(listed, "tokens", "list", "--json", "--url", s.URL, "--ca-file", certFile)
	run("unknown authority", "tokens", "list", "--url", s.URL)

	outdated := &tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}
	if _, err := tls.Dial("tcp", strings.TrimPrefix(s.URL, "https://"), outdated); err == nil || !strings.Contains(err.Error(), "protocol version") {
		t.Errorf("TLS 1.1 gave %v", err)
	}
}
