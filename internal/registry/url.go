package registry

import (
	"net"
	"net/url"
	"strings"

	"github.com/verifierd/verifierd/internal/errkind"
)

const maxURLBytes = 2048

// CheckURL validates an address that the verifier will call: it must be HTTPS, or HTTP on
// loopback. Its errors name the member, and never quote the URL, whose path may be a secret.
func CheckURL(member, text string) error {
	if len(text) > maxURLBytes {
		return errkind.Invalid.Errorf("%s must be at most %d bytes", member, maxURLBytes)
	}
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || strings.Contains(text, " ") {
		return errkind.Invalid.Errorf("%s must be an absolute URL without spaces, such as https://example.com/path", member)
	}
	isLoopback := address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
	switch {
	case address.Scheme != "https" && (address.Scheme != "http" || !isLoopback):
		return errkind.Invalid.Errorf("%s must be https, or http on loopback", member)
	case address.User != nil:
		return errkind.Invalid.Errorf("%s must not hold a user name or password", member)
	}
	return nil
}
