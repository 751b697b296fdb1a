package guard

import (
	"strings"
	"testing"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
)

func TestAnUnsafeConfigurationIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"routes: [{method: post, path: /a}]":                                   "routes[0]: method must be",
		"routes: [{method: POST, path: a}]":                                    "percent-encoded path",
		"routes: [{method: POST, path: /a*}]":                                  "last segment",
		"routes: [{method: POST, path: '/a/{id}'}]":                            "parameter",
		"routes: [{method: POST, path: /a}, {method: POST, path: /A/}]":        "overlaps",
		"routes: [{method: POST, path: /a/b}, {method: POST, path: /*}]":       "overlaps",
		"routes: [{method: POST, path: /a/*}, {method: POST, path: /a/b/*}]":   "overlaps",
		"{unverified: [/a], routes: [{method: GET, path: /a}]}":                "overlaps",
		"routes: [{method: POST, path: /a, expect: {event: tool_result}}]":     "output or tool_call",
		"routes: [{method: POST, path: /a, expect: {root_deployer: globex}}]":  "differs from the --expect flag",
		"routes: [{method: POST, path: /a, expect: {root_deployr: acme}}]":     "root_deployr",
		"routes: [{method: POST, path: /a, content_type: json}]":               "media type",
		"routes: [{method: POST, path: /a/*, content_type: application/json}]": "no effect",
		"routes: []":                                "routes is empty",
		"unverified: [/static/*]":                   "exact",
		"forward_headers: [verifierd-deployer]":     "cannot be forwarded",
		"forward_headers: [X-HTTP-Method-Override]": "cannot be forwarded",
		"forward_headers: [Verifierd_Deployer]":     "hyphens",
	} {
		config, err := yamlfile.Parse[Config]([]byte(text))
		if err == nil {
			_, err = New(Options{Config: config, Upstream: "http://service.example", Expect: api.Expect{RootDeployer: new("acme")}})
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	for _, upstream := range []string{"", "service:80", "http://a:secret@service", "http://service/?a", "http://service//a"} {
		if _, err := New(Options{Upstream: upstream}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("the upstream %q got %v", upstream, err)
		}
	}
}
