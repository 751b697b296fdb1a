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
	// DefaultGrantLifetime is how long a grant lasts unless its terms say.
	DefaultGrantLifetime = 15 * time.Minute
	// MaxGrantLifetime bounds how long a leaked grant is of use.
	MaxGrantLifetime = 24 * time.Hour
	// MaxGrantUses bounds one grant, so that it cannot take all of [Grants]' room.
	MaxGrantUses = 10_000
	// DefaultGrantCapacity bounds the uses of all unexpired grants together.
	DefaultGrantCapacity = 250_000
)

var (
	// ErrRefused reports that a parent withheld its consent.
	ErrRefused = errors.New("consent was refused")
	// ErrTooManyGrants reports that there is no room until some grants expire.
	ErrTooManyGrants = errors.New("too many grants are unexpired: try later, and ask for shorter lifetimes")

	errUnknownGrant = fmt.Errorf("%w: the grant is unknown, has expired, or was forgotten in a restart", ErrRefused)
)

// Terms say which children a grant admits.
type Terms struct {
	// Parent is the receipt to delegate from.
	Parent *receipt.Receipt
	// Deployer is the child's.
	Deployer string
	// System is the child's, or empty for any.
	System string
	// Lifetime is DefaultGrantLifetime by default.
	Lifetime time.Duration
	// Uses is how many distinct children may be approved, by default one.
	Uses int
}

// Grant is a parent's promise to co-sign. Its token is a secret for the child alone.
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

// Consent is the parent's answer. The child can check it, because the parent
// receipt names the key by its id.
type Consent struct {
	Signature receipt.Signature `json:"signature_hex"`
	PublicKey PublicKey         `json:"public_key_hex"`
}

// PublicKey is a raw Ed25519 public key. As text it is hex.
type PublicKey [ed25519.PublicKeySize]byte

// MarshalText writes lower-case hex.
func (k PublicKey) MarshalText() ([]byte, error) { return receipt.Hash(k).MarshalText() }

// UnmarshalText reads hex in either case.
func (k *PublicKey) UnmarshalText(text []byte) error { return (*receipt.Hash)(k).UnmarshalText(text) }

// Grants issues and redeems one signer's grants, which it keeps in memory. It
// is safe for concurrent use.
type Grants struct {
	signer *Signer

	mu     sync.Mutex
	room   int
	grants map[receipt.Hash]*grant // by the token's digest, so that timing tells nothing of a token
}

type grant struct {
	parent           anchor
	key              *key
	deployer, system string
	expires          time.Time
	uses             int

	mu      sync.Mutex
	answers map[receipt.Hash]receipt.Signature // by draft
}

// NewGrants returns an empty set of grants with room for capacity uses, such as
// [DefaultGrantCapacity]. A grant holds its room until it expires, used or not.
func NewGrants(signer *Signer, capacity int) *Grants {
	return &Grants{signer: signer, room: capacity, grants: map[receipt.Hash]*grant{}}
}

// Issue returns a new grant under a receipt that one of the signer's keys signed.
func (g *Grants) Issue(terms Terms) (Grant, error) {
	lifetime, uses := cmp.Or(terms.Lifetime, DefaultGrantLifetime), cmp.Or(terms.Uses, 1)
	if err := terms.check(); err != nil {
		return Grant{}, err
	}
	k, err := g.signer.keyThatSigned(terms.Parent)
	if err != nil {
		return Grant{}, err
	}
	now := time.Now()
	if lifetime = min(lifetime, terms.Parent.ExpiresAt.Sub(now)); lifetime <= 0 {
		return Grant{}, errors.New("the parent has expired")
	}
	// A name may be part of a large request, which it would keep in memory.
	entry := &grant{
		parent: anchorOf(terms.Parent), key: k, deployer: strings.Clone(terms.Deployer), system: strings.Clone(terms.System),
		expires: now.Add(lifetime), uses: uses, answers: map[receipt.Hash]receipt.Signature{},
	}
	entry.parent.deployer, entry.parent.instance = g.signer.deployer, strings.Clone(entry.parent.instance)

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

func (g *Grants) keep(id receipt.Hash, entry *grant) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if entry.uses > g.room {
		return ErrTooManyGrants
	}
	g.grants[id], g.room = entry, g.room-entry.uses
	time.AfterFunc(time.Until(entry.expires), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.grants, id)
		g.room += entry.uses
	})
	return nil
}

// Redeem co-signs a draft that its grant admits, and else returns [ErrRefused].
// The same draft sent again gets the same answer, and uses nothing.
func (g *Grants) Redeem(request CoSignRequest) (Consent, error) {
	g.mu.Lock()
	entry := g.grants[receipt.Sum([]byte(request.Grant))]
	g.mu.Unlock()
	if entry == nil || !time.Now().Before(entry.expires) {
		return Consent{}, errUnknownGrant
	}
	if err := entry.admits(request.Draft); err != nil {
		return Consent{}, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	signature, err := entry.answer(request.Draft)
	if err != nil {
		return Consent{}, err
	}
	return Consent{Signature: signature, PublicKey: PublicKey(entry.key.public)}, nil
}

func (g *grant) admits(draft *receipt.Draft) error {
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
	if err == nil {
		g.answers[draft.ID] = signature
	}
	return signature, err
}
