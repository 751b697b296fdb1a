package proxy

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/receipt"
)

// callerHeader carries a secret that a caller chooses, and repeats in its polls.
const callerHeader = "Verifierd-Caller"

// namedCaller begins the credential of one of inbound.callers.
const namedCaller = "name "

// A caller is whoever sent a request to the inbound listener.
type caller struct {
	// credential stands for what the request was authenticated with. It is empty if the
	// request had nothing by which a later one could be recognized.
	credential string
	// deployer is the one that delegated the message. It is empty for a root input, and for
	// a call with no message.
	deployer string
}

// sharesConversations reports whether c may use the contexts of other, and refer to its tasks.
// A deployer keeps them when its own proxy restarts and chooses a new secret.
func (c caller) sharesConversations(other caller) bool {
	return c.deployer == other.deployer && (c.deployer != "" || c.credential == other.credential)
}

// account returns the name under which the caller's kept answers are counted. A secret of the
// caller's own choosing does not count, because it could choose a new one for each message.
func (c caller) account() string {
	switch {
	case strings.HasPrefix(c.credential, namedCaller):
		return c.credential
	case c.deployer != "":
		return "deployer " + c.deployer
	}
	return "local"
}

// readCallers returns the names of inbound.callers, by the hashes of their tokens.
func (p *Proxy) readCallers() (map[receipt.Hash]string, error) {
	files := p.config.Inbound.Callers
	names := map[receipt.Hash]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		token, err := p.readToken("inbound.callers."+name, files[name])
		if err != nil {
			return nil, err
		}
		hash := receipt.Sum([]byte(token))
		if other, taken := names[hash]; taken {
			return nil, fmt.Errorf("inbound.callers: %q and %q have the same token", other, name)
		}
		names[hash] = name
	}
	return names, nil
}

// authenticate returns a request's caller, with no deployer yet.
func (in *inbound) authenticate(header http.Header) (caller, error) {
	if len(in.callers) > 0 {
		scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
		name, ok := in.callers[receipt.Sum([]byte(strings.TrimSpace(token)))]
		if !ok || !strings.EqualFold(scheme, "Bearer") {
			failure := rpcErrorf(codeUnauthenticated, "unauthenticated", "this agent needs the bearer token of one of its callers")
			failure.challenge = "Bearer"
			return caller{}, failure
		}
		return caller{credential: namedCaller + name}, nil
	}
	if secret := cmp.Or(header.Get(callerHeader), header.Get("Authorization")); secret != "" {
		return caller{credential: "secret " + receipt.Sum([]byte(secret)).String()}, nil
	}
	if in.config.EntryPoint {
		return caller{credential: "local"}, nil // An entry point without callers listens on loopback.
	}
	return caller{}, nil
}
