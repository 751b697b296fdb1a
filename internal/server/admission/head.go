package admission

import (
	"bytes"
	"slices"
	"strconv"
)

// A Head is what decides whether a request has a place. It points into the connection's buffer.
type Head struct {
	// Route is the method and the target, as in "POST /verify".
	Route, Authorization []byte
	BodyBytes            int64

	size int
}

// readHead reports false for all but a whole, plain HTTP/1.1 head, whose
// request surely ends where net/http will say that it does.
func readHead(data []byte) (head Head, ok bool) {
	line, rest, _ := cutLine(data)
	if head.Route, ok = bytes.CutSuffix(line, []byte(" HTTP/1.1")); !ok {
		return head, false
	}
	for sized, authorized := false, false; ; {
		if line, rest, ok = cutLine(rest); len(line) == 0 {
			head.size = len(data) - len(rest)
			return head, ok
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		switch value = bytes.Trim(value, " \t"); {
		case slices.ContainsFunc(name, isBlank): // it may continue the line above, or be another name to a proxy
			return head, false
		case is(name, "Transfer-Encoding"), is(name, "Expect"), is(name, "Connection") && !is(value, "keep-alive"):
			return head, false
		case is(name, "Authorization") && !authorized:
			head.Authorization, authorized = value, true
		case is(name, "Content-Length"):
			length, err := strconv.ParseUint(string(value), 10, 62)
			if err != nil || sized {
				return head, false
			}
			head.BodyBytes, sized = int64(length), true
		}
	}
}

func isBlank(b byte) bool { return b <= ' ' }

// cutLine returns no line unless its first CR or LF begins a CRLF.
func cutLine(data []byte) (line, rest []byte, ok bool) {
	end := bytes.IndexByte(data, '\n')
	if end < 1 || bytes.IndexByte(data[:end], '\r') != end-1 {
		return nil, nil, false
	}
	return data[:end-1], data[end+1:], true
}

// is compares lengths first, which keeps Unicode's case folding out.
func is(text []byte, name string) bool {
	return len(text) == len(name) && bytes.EqualFold(text, []byte(name))
}
