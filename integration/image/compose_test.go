//go:build image

package image

import (
	"crypto/rand"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

// shipped is the arguments for compose.yaml as users get it, less any .env beside it.
func shipped(args ...string) []string {
	return append([]string{"--env-file", os.DevNull, "--file", "../../compose.yaml"}, args...)
}

func local(args ...string) []string {
	return shipped(append([]string{"--file", "../../.ci/image/compose.yaml"}, args...)...)
}

func setSecrets(t *testing.T) {
	t.Setenv("POSTGRES_PASSWORD", "a/b?c#d@e%f "+rand.Text())
	t.Setenv("VERIFIERD_ADMIN_TOKEN", rand.Text()+rand.Text())
}

func TestComposeHasNoDefaultSecrets(t *testing.T) {
	for _, secret := range []string{"POSTGRES_PASSWORD", "VERIFIERD_ADMIN_TOKEN"} {
		setSecrets(t)
		t.Setenv(secret, "")
		if output, err := try("docker-compose", shipped("config")...); err == nil || !strings.Contains(output, secret+" is missing") {
			t.Errorf("without %s: got %v and %q", secret, err, output)
		}
	}
}

func TestComposePublishesOnlyTheReplicasAndOnlyOnLoopback(t *testing.T) {
	setSecrets(t)
	var config struct {
		Services map[string]struct {
			Ports []struct {
				HostIP string `json:"host_ip"`
				Target int    `json:"target"`
			} `json:"ports"`
		} `json:"services"`
	}
	if err := json.Unmarshal([]byte(must(t, "docker-compose", shipped("config", "--format=json")...)), &config); err != nil {
		t.Fatal(err)
	}
	published := 0
	for name, service := range config.Services {
		for _, port := range service.Ports {
			if published++; port.HostIP != "127.0.0.1" || port.Target != 8080 {
				t.Errorf("%s publishes %+v", name, port)
			}
		}
	}
	if published != 2 {
		t.Errorf("%d ports are published, want 2", published)
	}
}

func TestComposeRunsTwoReplicasOfOneService(t *testing.T) {
	const database, first, second = "verifierd-postgres-1", "verifierd-replica-1-1", "verifierd-replica-2-1"
	setSecrets(t)
	ports := freePorts(t, 3)
	for i, port := range ports {
		t.Setenv("PORT_"+strconv.Itoa(i), port)
	}
	up := func() {
		var starting sync.WaitGroup
		defer starting.Wait()
		starting.Go(func() {
			if output, err := try("docker-compose", local("up", "--wait", "--no-build", "--pull=never")...); err != nil {
				t.Errorf("up: %v\n%s", err, output)
			}
		})
		for _, container := range []string{database, first, second} {
			awaitHealthy(t, container) // Compose waits for these checks, and this engine has no timer for them
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(try("docker-compose", local("logs")...))
		}
		must(t, "docker-compose", local("down", "--volumes")...)
	})

	up()
	one := &servertest.Caller{T: t, URL: "http://127.0.0.1:" + ports[1], Token: os.Getenv("VERIFIERD_ADMIN_TOKEN")}
	two := one.At("http://127.0.0.1:" + ports[2])
	fresh, key := pinDeployer(one), logKey(one)
	request := fresh()
	wantReason(two, request, "")
	wantReason(one, request, api.NonceReplayed)

	must(t, "podman", "stop", database)
	if output, err := try("podman", "exec", first, "/verifierd", "health"); err == nil || !strings.Contains(output, "not ready: 503") {
		t.Errorf("without its database, a replica's health check gave %v and %q", err, output)
	}

	must(t, "docker-compose", local("down")...)
	up()
	for _, replica := range []*servertest.Caller{one, two} {
		wantReason(replica, request, api.NonceReplayed)
		wantReason(replica, fresh(), "")
		if got := logKey(replica); got != key {
			t.Errorf("the log key changed from %s to %s", key, got)
		}
	}
}
