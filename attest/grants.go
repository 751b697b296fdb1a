package attest

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/verifierd/verifierd/receipt"
)

const (
	// DefaultGrantLifetime is how long a grant lasts if its terms give no lifetime.
	DefaultGrantLifetime = 15 * time.Minute
	// MaxGrantLifetime is the longest that a grant may last. It limits the harm of a
	// leaked grant.
	MaxGrantLifetime = 24 * time.Hour
	// MaxGrantUses is the most uses that one grant may have, so that a single grant
	// cannot take all the capacity of a [Grants].
	MaxGrantUses = 10_000
	// DefaultGrantCapacity is a suitable capacity for [NewGrants]: the most uses that
	// all unexpired grants may have together.
	DefaultGrantCapacity = 250_000
)

var (
	// ErrRefused reports that a parent withheld its consent.
	ErrRefused = errors.New("consent was refused")
	// ErrTooManyGrants reports that no capacity is left until some grants expire.
	ErrTooManyGrants = errors.New("too many grants are unexpired: try later, and ask for shorter lifetimes")

	errUnknownGrant = fmt.Errorf("%w: the grant is unknown, has expired, or was forgotten in a restart", ErrRefused)
)

// Terms say which children a grant approves.
type Terms struct {
	// Parent is the receipt to delegate from.
	Parent *receipt.Receipt
	// Deployer is the deployer that the child must have.
	Deployer string
	// System is the system that the child must have. If it is empty, any is allowed.
	System string
	// Lifetime is how long the grant lasts. The default is DefaultGrantLifetime.
	Lifetime time.Duration
	// Uses is how many distinct children may be approved, by default one.
	Uses int
}

// Grant is a parent's promise to co-sign children that meet its terms. Its token is
// a secret: give it only to the child.
type Grant struct {
	Token     string    `json:"grant"`
	ExpiresAt time.Time `json:"expires_at"`
	Uses      int       `json:"uses"`
}

// CoSignRequest is what a child sends to its parent's /cosign.
type CoSignRequest struct {
	Grant string         `json:"grant"`
	Draft *receipt.Draft `json:"draft"`
}

// Consent is the parent's answer to a [CoSignRequest]. The child can check it
// without a registry, because the parent receipt contains the id of the public key.
type Consent struct {
	Signature receipt.Signature `json:"signature_hex"`
	PublicKey PublicKey         `json:"public_key_hex"`
}

// PublicKey is a raw Ed25519 public key. Its text form is hex.
type PublicKey [ed25519.PublicKeySize]byte

// MarshalText writes lower-case hex.
func (k PublicKey) MarshalText() ([]byte, error) { return receipt.Hash(k).MarshalText() }

// UnmarshalText reads hex in either case.
func (k *PublicKey) UnmarshalText(text []byte) error { return (*receipt.Hash)(k).UnmarshalText(text) }

// Grants issues and redeems one signer's grants. It keeps them only in memory, so a
// restart forgets them. It is safe for concurrent use.
type Grants struct {
	signer *Signer

	mu       sync.Mutex
	freeUses int // the capacity that unexpired grants do not hold
	// grants is keyed by the hash of each token, so that the time of a lookup reveals
	// nothing about a token.
	grants map[receipt.Hash]*grant
}

type grant struct {
	parent           parentRef
	key              *key
	deployer, system string
	expires          time.Time
	uses             int

	mu      sync.Mutex
	answers map[receipt.Hash]receipt.Signature // the signatures given so far, by draft id
}

// NewGrants returns an empty set of grants. Its unexpired grants may have at most
// capacity uses in total; see [DefaultGrantCapacity]. A grant counts against the
// capacity until it expires, whether or not it has been used.
func NewGrants(signer *Signer, capacity int) *Grants {
	return &Grants{signer: signer, freeUses: capacity, grants: map[receipt.Hash]*grant{}}
}

// Issue returns a new grant, which expires no later than its parent. It returns an
// error if the terms are invalid, or if the parent has expired or was not signed by
// one of the signer's keys. It returns [ErrTooManyGrants] if no capacity is left.
func (g *Grants) Issue(terms Terms) (Grant, error) {
	if err := terms.check(); err != nil {
		return Grant{}, err
	}
	k, err := g.signer.keyThatSigned(terms.Parent)
	if err != nil {
		return Grant{}, err
	}
	now := time.Now()
	lifetime := min(cmp.Or(terms.Lifetime, DefaultGrantLifetime), terms.Parent.ExpiresAt.Sub(now))
	if lifetime <= 0 {
		return Grant{}, errors.New("the parent has expired")
	}
	uses := cmp.Or(terms.Uses, 1)

	// The names may be substrings of a large request. Copy them, so that the grant
	// does not keep that request in memory.
	parent := parentRefOf(terms.Parent)
	parent.deployer = g.signer.deployer
	parent.instance = strings.Clone(parent.instance)
	entry := &grant{
		parent:   parent,
		key:      k,
		deployer: strings.Clone(terms.Deployer),
		system:   strings.Clone(terms.System),
		expires:  now.Add(lifetime),
		uses:     uses,
		answers:  map[receipt.Hash]receipt.Signature{},
	}

	token := rand.Text()
	if err := g.keep(receipt.Sum([]byte(token)), entry); err != nil {
		return Grant{}, err
	}
	return Grant{Token: token, ExpiresAt: entry.expires.UTC().Truncate(time.Microsecond), Uses: uses}, nil
}

func (t Terms) check() error {
	if err := receipt.CheckName(t.Deployer); err != nil {
		return fmt.Errorf("the child's deployer %w", err)
	}
	if err := receipt.CheckName(t.System); err != nil && t.System != "" {
		return fmt.Errorf("the child's system %w", err)
	}
	if t.Lifetime < 0 || t.Lifetime > MaxGrantLifetime {
		return fmt.Errorf("a grant's lifetime must be positive and at most %s", MaxGrantLifetime)
	}
	if t.Uses < 0 || t.Uses > MaxGrantUses {
		return fmt.Errorf("a grant's uses must be from 1 to %d", MaxGrantUses)
	}
	return nil
}

// keep stores a grant until it expires, if there is capacity for its uses.
func (g *Grants) keep(id receipt.Hash, entry *grant) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if entry.uses > g.freeUses {
		return ErrTooManyGrants
	}
	g.grants[id] = entry
	g.freeUses -= entry.uses
	time.AfterFunc(time.Until(entry.expires), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.grants, id)
		g.freeUses += entry.uses
	})
	return nil
}

// Redeem co-signs a draft that meets the terms of its grant. It returns [ErrRefused]
// for any other draft, and for a grant that is unknown, expired or used up. Sending
// the same draft again returns the same answer and does not count as another use, so
// a request is safe to retry.
func (g *Grants) Redeem(request CoSignRequest) (Consent, error) {
	g.mu.Lock()
	entry := g.grants[receipt.Sum([]byte(request.Grant))]
	g.mu.Unlock()
	if entry == nil || !time.Now().Before(entry.expires) {
		return Consent{}, errUnknownGrant
	}
	if err := entry.checkTerms(request.Draft); err != nil {
		return Consent{}, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	signature, err := entry.answer(request.Draft)
	if err != nil {
		return Consent{}, err
	}
	return Consent{Signature: signature, PublicKey: PublicKey(entry.key.public)}, nil
}

func (g *grant) checkTerms(draft *receipt.Draft) error {
	switch {
	case draft == nil:
		return errors.New("the draft is missing")
	case draft.Deployer != g.deployer:
		return fmt.Errorf("the grant is not for the deployer %q", draft.Deployer)
	case g.system != "" && draft.SystemID != g.system:
		return fmt.Errorf("the grant is not for the system %q", draft.SystemID)
	}
	if err := g.parent.checkDraft(draft); err != nil {
		return fmt.Errorf("the draft is not a child of the grant's receipt: %w", err)
	}
	return nil
}

func (g *grant) answer(draft *receipt.Draft) (receipt.Signature, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if signature, ok := g.answers[draft.ID]; ok {
		return signature, nil
	}
	if len(g.answers) == g.uses {
		return receipt.Signature{}, fmt.Errorf("%w: the grant is used up", ErrRefused)
	}
	signature, err := g.key.sign(draft.AppendManifest(nil, g.parent.id))
	if err != nil {
		return receipt.Signature{}, err
	}
	g.answers[draft.ID] = signature
	return signature, nil
}
