package httpapi_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/idptest"
	. "github.com/verifierd/verifierd/internal/testkit/issuertest"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
	"github.com/verifierd/verifierd/receipt"
)

// BenchmarkCachedJWT alternates a token and a JWT of a Kubernetes service account's size, so that
// both meet the same conditions. It reports medians.
func BenchmarkCachedJWT(b *testing.B) {
	s := servertest.Start(b)
	signer := New(1, time.Now())
	key := signer.NewKey("acme")
	s.Admin.Do("POST", "/admin/keys", pinning(key)).Want(201)
	provider := idptest.Start(b)
	s.Admin.Do("POST", "/admin/issuers", Object{"url": provider.URL}).Want(201)
	s.Admin.Do("POST", "/admin/bindings", bindingOf(provider.URL, "pod", "billing", api.RoleConsumer)).Want(201)
	credentials := []string{s.Admin.Enrol("billing", api.RoleConsumer).Token, provider.JWT("pod", idptest.Claims{"pad": strings.Repeat("x", 650)})}

	b.Run("verdict", func(b *testing.B) {
		var took [2][]time.Duration
		for round := 0; b.Loop(); round++ {
			for turn := range credentials {
				i := (round + turn) % 2
				body := JSON(signer.Sign(key, nil, receipt.LinkedList).Request())
				request := must.Get(http.NewRequest("POST", s.URL+"/verify", bytes.NewReader(body)))
				request.Header.Set("Authorization", "Bearer "+credentials[i])
				began := time.Now()
				response, err := http.DefaultClient.Do(request)
				must.Do(err)
				must.Get(io.Copy(io.Discard, response.Body))
				must.Do(response.Body.Close())
				took[i] = append(took[i], time.Since(began))
				if response.StatusCode != http.StatusOK {
					b.Fatal(response.Status)
				}
			}
		}
		median := func(times []time.Duration) float64 { return float64(slices.Sorted(slices.Values(times))[len(times)/2]) }
		b.ReportMetric(median(took[0]), "token-ns")
		b.ReportMetric(median(took[1]), "jwt-ns")
		b.ReportMetric(median(took[1])/median(took[0]), "jwt/token")
	})
	for i, name := range []string{"authenticate token", "authenticate JWT"} {
		b.Run(name, func(b *testing.B) {
			request := httptest.NewRequest("POST", "/verify", nil)
			request.Header.Set("Authorization", "Bearer "+credentials[i])
			for b.Loop() {
				must.Get(s.API.Auth.Bearer(request))
			}
		})
	}
}
