package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/receipt"
)

// Config is the content of the proxy's YAML file, which docs/proxy.md describes.
type Config struct {
	// Deployer and System name the agent in its receipts.
	Deployer string `json:"deployer"`
	System   string `json:"system"`

	// These mean what the flags of attest serve do.
	Key               Key      `json:"key"`
	OlderKeys         []Key    `json:"older_keys"`
	RotatedAt         []string `json:"rotated_at"`
	KeyPassphraseFile File     `json:"key_passphrase_file"`

	Verifier      Verifier `json:"verifier"`
	Inbound       Inbound  `json:"inbound"`
	Outbound      Outbound `json:"outbound"`
	MetricsListen string   `json:"metrics_listen"`
	Limits        Limits   `json:"limits"`

	// Directory is where relative file names start. It is that of the YAML file.
	Directory string `json:"-"`
}

// Verifier says where the deployer's own verifier is.
type Verifier struct {
	URL    string `json:"url"`
	CAFile File   `json:"ca_file"`
	// Retain has the verifier keep the content of tasks and answers, and not only its hash.
	Retain bool `json:"retain"`
}

// Inbound configures the listener at which callers reach the agent.
type Inbound struct {
	Listen  string `json:"listen"`
	TLSCert File   `json:"tls_cert"`
	TLSKey  File   `json:"tls_key"`
	// PublicURL is the address in the agent card. The default is the listener's own.
	PublicURL string `json:"public_url"`
	// Agent is the agent itself. Its URL is the one under which its card is found.
	Agent Upstream `json:"agent"`

	// VerifierTokenFile holds the token of the consumer that accepts tasks.
	VerifierTokenFile File       `json:"verifier_token_file"`
	Expect            api.Expect `json:"expect"`
	// EntryPoint lets a message with no delegation begin a chain.
	EntryPoint bool `json:"entry_point"`
	// Callers maps each caller's name to the file with its bearer token. If there are any,
	// nobody else is served.
	Callers map[string]File `json:"callers"`
	// PassHeaders names the request headers that reach the agent although nobody signed them.
	PassHeaders []string `json:"pass_headers"`
	// Deposit stores each answer's chain in the verifier before the answer is released.
	Deposit bool `json:"deposit"`
}

// Outbound configures the loopback listener through which the agent makes its calls. A
// route is served at /KIND/NAME, such as /a2a/writer.
type Outbound struct {
	Listen string `json:"listen"`
	// VerifierTokenFile holds the token of the consumer that accepts partners' answers.
	VerifierTokenFile File                 `json:"verifier_token_file"`
	A2A               map[string]A2ARoute  `json:"a2a"`
	MCP               map[string]MCPRoute  `json:"mcp"`
	HTTP              map[string]HTTPRoute `json:"http"`
}

// An A2ARoute leads to a partner's agent. Its URL is the one under which the partner's card
// is found.
type A2ARoute struct {
	Upstream `json:",inline"`
	// Deployer and System name the partner's agent in each delegation.
	Deployer string         `json:"deployer"`
	System   string         `json:"system"`
	Terms    *receipt.Terms `json:"terms"`
	Lifetime Duration       `json:"lifetime"`
	Expect   api.Expect     `json:"expect"`
}

// An Upstream is a server that the proxy calls.
type Upstream struct {
	URL string `json:"url"`
	// CAFile holds the PEM certificates to trust in place of the system's.
	CAFile File `json:"ca_file"`
	// TokenFile holds a bearer token, which replaces the sender's Authorization header.
	TokenFile File `json:"token_file"`
}

// Limits bound what the proxy holds. A zero field means the default.
type Limits struct {
	// BodyBytes limits a request, a response, and one event of a stream.
	BodyBytes int64 `json:"body_bytes"`
	OpenTurns int   `json:"open_turns"`
	// IdleTime is how long a turn may go without a message, an event, a poll or a call.
	IdleTime Duration `json:"idle_time"`
	// AnswerTime and AnswerBytes limit the answers that are kept for polls and retries.
	AnswerTime  Duration `json:"answer_time"`
	AnswerBytes int64    `json:"answer_bytes"`
	// GatherTime is how long a streamed event may wait to share a segment with later ones.
	GatherTime Duration `json:"gather_time"`
}

func (l Limits) withDefaults() Limits {
	return Limits{
		BodyBytes:   cmp.Or(l.BodyBytes, 4<<20),
		OpenTurns:   cmp.Or(l.OpenTurns, 1024),
		IdleTime:    cmp.Or(l.IdleTime, Duration(10*time.Minute)),
		AnswerTime:  cmp.Or(l.AnswerTime, Duration(24*time.Hour)),
		AnswerBytes: cmp.Or(l.AnswerBytes, 64<<20),
		GatherTime:  cmp.Or(l.GatherTime, Duration(200*time.Millisecond)),
	}
}

// A Duration is a positive length of time, written as in "90s" or "1h30m".
type Duration time.Duration

// UnmarshalText reads a duration, and refuses one that is not positive.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed <= 0 {
		return errors.New("must be a positive duration with a unit, such as 90s or 1h30m")
	}
	*d = Duration(parsed)
	return nil
}

// A File is a file's name as the configuration gives it. See [Config.Path].
type File string

// A Key is a file's name, "ssh-agent:PUBLIC_KEY_FILE" or "vault:MOUNT/NAME@VERSION".
type Key string

// Path returns the name by which to open a file, or "" if the file is not set.
func (c *Config) Path(file File) string {
	if file == "" || filepath.IsAbs(string(file)) {
		return string(file)
	}
	return filepath.Join(c.Directory, string(file))
}

// KeyPath is like Path, for the file that a key may name.
func (c *Config) KeyPath(key Key) string {
	if strings.HasPrefix(string(key), "vault:") {
		return string(key)
	}
	if file, ok := strings.CutPrefix(string(key), "ssh-agent:"); ok {
		return "ssh-agent:" + c.Path(File(file))
	}
	return c.Path(File(key))
}

// Check returns an error for each setting that is missing or contradicts another. Files and
// URLs are checked where they are opened.
func (c *Config) Check() error {
	problems := []error{checkName("deployer", c.Deployer), checkName("system", c.System)}
	require := func(holds bool, message string) {
		if !holds {
			problems = append(problems, errors.New(message))
		}
	}
	require(c.Key != "", "key is missing")
	require(c.Inbound.Listen != "", "inbound.listen is missing")
	require((c.Inbound.TLSCert == "") == (c.Inbound.TLSKey == ""), "inbound.tls_cert and inbound.tls_key must be given together")
	require(c.Limits.BodyBytes >= 0 && c.Limits.BodyBytes <= api.MaxBodyBytes, fmt.Sprintf("limits.body_bytes must be from 1 to %d", api.MaxBodyBytes))
	require(c.Limits.OpenTurns >= 0 && c.Limits.OpenTurns <= 1<<20, "limits.open_turns must be from 1 to 1048576")
	require(c.Limits.AnswerBytes >= 0, "limits.answer_bytes must be positive")
	return errors.Join(problems...)
}

func checkName(setting, name string) error {
	if name == "" {
		return fmt.Errorf("%s is missing", setting)
	}
	if err := receipt.CheckName(name); err != nil {
		return fmt.Errorf("%s %w", setting, err)
	}
	return nil
}
