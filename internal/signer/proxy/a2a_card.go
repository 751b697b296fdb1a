package proxy

import (
	"context"
	stdjson "encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/verifierd/verifierd/internal/signer/carriage"
)

const (
	cardPath = ".well-known/agent-card.json"
	// cardLifetime is how long a peer's card is used before it is read again.
	cardLifetime = time.Minute
	cardTimeout  = 10 * time.Second
)

// An agentCard holds the members of a card that stay true behind the proxy. It has no
// signatures, which a new address would break, and none of the addresses of A2A 0.3, which
// would lead around the proxy.
type agentCard struct {
	Name                 stdjson.RawMessage    `json:"name,omitempty"`
	Description          stdjson.RawMessage    `json:"description,omitempty"`
	Version              string                `json:"version"`
	Provider             stdjson.RawMessage    `json:"provider,omitempty"`
	DocumentationURL     stdjson.RawMessage    `json:"documentationUrl,omitempty"`
	IconURL              stdjson.RawMessage    `json:"iconUrl,omitempty"`
	SupportedInterfaces  []a2a.AgentInterface  `json:"supportedInterfaces"`
	Capabilities         a2a.AgentCapabilities `json:"capabilities"`
	SecuritySchemes      stdjson.RawMessage    `json:"securitySchemes,omitempty"`
	SecurityRequirements stdjson.RawMessage    `json:"securityRequirements,omitempty"`
	DefaultInputModes    stdjson.RawMessage    `json:"defaultInputModes,omitempty"`
	DefaultOutputModes   stdjson.RawMessage    `json:"defaultOutputModes,omitempty"`
	Skills               stdjson.RawMessage    `json:"skills,omitempty"`

	// endpoint and tenant are those of the peer's JSON-RPC interface.
	endpoint, tenant string
	readAt           time.Time
}

// recentCard returns the peer's card, which the caller must not change.
func (p *peer) recentCard(ctx context.Context) (*agentCard, error) {
	if card := p.latestCard.Load(); card != nil && time.Since(card.readAt) < cardLifetime {
		return card, nil
	}
	ctx, cancel := context.WithTimeout(ctx, cardTimeout)
	defer cancel()
	header := http.Header{}
	header.Set(a2a.SvcParamVersion, string(a2a.Version))
	response, err := p.send(ctx, http.MethodGet, p.url.JoinPath(cardPath).String(), header, nil)
	if err != nil {
		return nil, p.failed(err)
	}
	defer response.Body.Close()
	body, err := p.proxy.readResponse(response)
	if err != nil {
		return nil, p.failed(err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, p.invalid(fmt.Sprintf("GET /%s has HTTP status %d", cardPath, response.StatusCode))
	}
	card, err := p.parseCard(body)
	if err != nil {
		return nil, err
	}
	p.latestCard.Store(card)
	return card, nil
}

func (p *peer) parseCard(body []byte) (*agentCard, error) {
	card := &agentCard{readAt: time.Now()}
	if err := stdjson.Unmarshal(body, card); err != nil {
		return nil, p.invalid("its agent card is malformed").because(err)
	}
	for _, offered := range card.SupportedInterfaces {
		address, err := url.Parse(offered.URL)
		if err != nil || offered.ProtocolBinding != a2a.TransportProtocolJSONRPC || !isVersionOne(string(offered.ProtocolVersion)) {
			continue
		}
		// Nobody signs a card, so it may choose the path but not the host that gets our token.
		address.Scheme = p.url.Scheme
		address.Host = p.url.Host
		address.User = nil
		address.Opaque = ""
		card.endpoint = address.String()
		card.tenant = offered.Tenant
		return card, nil
	}
	return nil, p.invalid("its agent card lists no JSONRPC interface for A2A 1.0")
}

func isOurExtension(extension a2a.AgentExtension) bool { return extension.URI == carriage.ExtensionURI }

// movedTo returns a copy of the card that offers only what the proxy covers, at its address.
// The copy does not declare our extension.
func (c agentCard) movedTo(address string) *agentCard {
	c.SupportedInterfaces = []a2a.AgentInterface{{
		URL: address, ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: a2a.Version, Tenant: c.tenant,
	}}
	c.Capabilities = a2a.AgentCapabilities{
		Streaming:  c.Capabilities.Streaming,
		Extensions: slices.DeleteFunc(slices.Clone(c.Capabilities.Extensions), isOurExtension),
	}
	return &c
}

func (c *agentCard) requireBearerToken() {
	c.SecuritySchemes = stdjson.RawMessage(`{"bearer":{"httpAuthSecurityScheme":{"scheme":"Bearer"}}}`)
	c.SecurityRequirements = stdjson.RawMessage(`[{"schemes":{"bearer":{"list":[]}}}]`)
}

func (c *agentCard) requireNoCredentials() {
	c.SecuritySchemes = nil
	c.SecurityRequirements = nil
}

func (c *agentCard) encode() ([]byte, error) { return stdjson.Marshal(c) }

// addressOf returns the origin at which a request reached the proxy.
func addressOf(r *http.Request) string {
	if r.TLS != nil {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}
