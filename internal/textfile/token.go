package textfile

import (
	"errors"
	"strings"
	"unicode"
)

// ParseToken returns the bearer token in text that came from a variable, a file or a
// form. It removes what editors, shells and env files put around a token: a byte-order
// mark, white space, and one pair of quotes. It fails if the rest is empty or is not one
// line of text. Its errors never quote the token.
func ParseToken(text string) (string, error) {
	token := strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
	for _, quote := range []string{`"`, `'`} {
		if len(token) >= 2 && strings.HasPrefix(token, quote) && strings.HasSuffix(token, quote) {
			token = strings.TrimSpace(token[1 : len(token)-1])
			break
		}
	}
	switch {
	case token == "":
		return "", errors.New("the token is empty")
	case strings.HasPrefix(token, "\xff\xfe"), strings.HasPrefix(token, "\xfe\xff"):
		return "", errors.New("the token starts with a UTF-16 byte-order mark: save it as UTF-8")
	case strings.ContainsFunc(token, unicode.IsControl):
		return "", errors.New("the token must be one line, without control characters")
	}
	return token, nil
}
