package admission

import (
	"bytes"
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
		case bytes.IndexByte(name, ' ') >= 0 || line[0] == '\t': // it may continue the line above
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

// cutLine returns no line unless it ends with CRLF.
func cutLine(data []byte) (line, rest []byte, ok bool) {
	end := bytes.IndexByte(data, '\n')
	if end < 1 || data[end-1] != '\r' {
		return nil, nil, false
	}
	return data[:end-1], data[end+1:], true
}

// is compares lengths first, which keeps Unicode's case folding out.
func is(text []byte, name string) bool {
	return len(text) == len(name) && bytes.EqualFold(text, []byte(name))
}
