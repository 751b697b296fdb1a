package attest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/receipt"
)

// DefaultPartnerTimeout is the default time limit for one request for consent,
// including the time to connect.
const DefaultPartnerTimeout = 10 * time.Second

// maxAnswerBytes is the most that is read of a partner's answer. A consent or a
// problem document is far smaller.
const maxAnswerBytes = 16 << 10

// ErrPartnerFailed reports that a partner gave no usable answer. Unlike after
// [ErrRefused], the request may have counted as a use of the grant.
var ErrPartnerFailed = errors.New("the partner failed")

// PartnerConfig says how to reach another deployer's sidecar. Take it from your own
// configuration, never from a request: otherwise a peer could make you send requests
// to any address.
type PartnerConfig struct {
	Deployer string
	// URL is the https address of its sidecar's partner listener.
	URL string
	// RootCAs are the authorities to trust for its certificate. Nil means the system's.
	RootCAs *x509.CertPool
	// Timeout limits each request. The default is DefaultPartnerTimeout.
	Timeout time.Duration
}

// Partner asks another deployer's sidecar for consent. It keeps connections
// open, and is safe for concurrent use.
type Partner struct {
	deployer string
	endpoint string
	client   *http.Client
}

// NewPartner returns a Partner, or an error if the configuration is invalid. It does
// not connect until consent is needed.
func NewPartner(config PartnerConfig) (*Partner, error) {
	if err := receipt.CheckName(config.Deployer); err != nil {
		return nil, fmt.Errorf("a partner's deployer %w", err)
	}
	address, err := url.Parse(config.URL)
	if err != nil || address.Scheme != "https" || address.Hostname() == "" || address.User != nil || address.RawQuery != "" || address.Fragment != "" {
		return nil, errors.New("a partner's address must be like https://host:port, with no user or query")
	}
	if config.Timeout < 0 {
		return nil, errors.New("a partner's time-out must be positive")
	}
	return &Partner{deployer: config.Deployer, endpoint: address.JoinPath("cosign").String(), client: &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			TLSClientConfig:     &tls.Config{RootCAs: config.RootCAs, MinVersion: tls.VersionTLS12},
			MaxIdleConnsPerHost: 32,
			IdleConnTimeout:     time.Minute,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       cmp.Or(config.Timeout, DefaultPartnerTimeout),
	}}, nil
}

// WithGrant returns a CoSigner, for a statement's CoSigners, that redeems a grant
// which this partner issued. It verifies the partner's signature before using it.
func (p *Partner) WithGrant(token string) CoSigner { return &remoteConsent{p, token} }

type remoteConsent struct {
	partner *Partner
	grant   string
}

func (c *remoteConsent) Deployer() string { return c.partner.deployer }

func (c *remoteConsent) CoSign(ctx context.Context, parent *receipt.Receipt, child *receipt.Draft) (receipt.Signature, error) {
	if parent.Deployer != c.partner.deployer {
		return receipt.Signature{}, fmt.Errorf("the parent is a receipt of %q, so only a grant from them will do", parent.Deployer)
	}
	consent, err := c.partner.ask(ctx, CoSignRequest{Grant: c.grant, Draft: child})
	if err != nil {
		return receipt.Signature{}, err
	}
	switch key := consent.PublicKey[:]; {
	case receipt.KeyIDOf(key) != parent.KeyID:
		return receipt.Signature{}, fmt.Errorf("%w: it answered with a key that did not sign the parent", ErrPartnerFailed)
	case !ed25519.Verify(key, child.AppendManifest(nil, parent.ID), consent.Signature[:]):
		return receipt.Signature{}, fmt.Errorf("%w: its signature is not for this edge", ErrPartnerFailed)
	}
	return consent.Signature, nil
}

func (p *Partner) ask(ctx context.Context, request CoSignRequest) (consent Consent, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return consent, err
	}
	status, answer, err := p.post(ctx, body)
	if err != nil {
		return consent, fmt.Errorf("%w: %w", ErrPartnerFailed, err)
	}
	if status == http.StatusOK {
		if err := json.Unmarshal(answer, &consent); err != nil {
			return consent, fmt.Errorf("%w: its answer is not a consent", ErrPartnerFailed)
		}
		return consent, nil
	}
	var problem struct {
		Detail string `json:"detail"`
	}
	_ = json.Unmarshal(answer, &problem) // Without a detail, the status text is used.
	detail := cmp.Or(problem.Detail, http.StatusText(status))
	if status == http.StatusForbidden {
		return consent, &refusal{detail}
	}
	return consent, fmt.Errorf("%w: %s answered %d %.300q", ErrPartnerFailed, p.endpoint, status, detail)
}

func (p *Partner) post(ctx context.Context, body []byte) (status int, answer []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.endpoint, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	// Sending the same draft twice is harmless. This entry tells net/http so, and lets
	// it retry on a stale connection. A nil value is not sent as a header.
	request.Header["Idempotency-Key"] = nil
	response, err := p.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	return response.StatusCode, answer, err
}

// A refusal is an ErrRefused with the partner's explanation. That text is untrusted,
// so Error quotes and truncates it.
type refusal struct{ detail string }

func (r *refusal) Error() string { return fmt.Sprintf("it answered %.300q", r.detail) }
func (r *refusal) Unwrap() error { return ErrRefused }
