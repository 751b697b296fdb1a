package pubkey

import (
	"regexp"
	"strings"

	"github.com/verifierd/verifierd/receipt"
)

// pemOnOneLine matches a PEM public key that was pasted into a field of one line.
var pemOnOneLine = regexp.MustCompile(`^-----BEGIN PUBLIC KEY-----(.+)-----END PUBLIC KEY-----$`)

// IDIn returns the id of the key that a search text names, by its whole id or by its public key in
// any form that Parse reads.
func IDIn(text string) (id receipt.KeyID, ok bool) {
	if id.UnmarshalText([]byte(text)) == nil {
		return id, true
	}
	if match := pemOnOneLine.FindStringSubmatch(text); match != nil {
		text = strings.TrimSpace(match[1])
	}
	key, err := Parse(text)
	return receipt.KeyIDOf(key[:]), err == nil
}
