package admission

import (
	"bufio"
	"bytes"
	"net/http"
	"testing"
)

const plainStart = "POST /verify HTTP/1.1\r\nHost: a\r\n"

var heads = map[string]bool{
	plainStart + "\r\n": true,
	plainStart + "authorization:\tBearer x \r\nAuthorization: y\r\nCONTENT-LENGTH: 003\r\nConnection: Keep-Alive\r\n\r\nabcGET": true,

	plainStart:                   false,
	plainStart + "\r":            false,
	plainStart + "\n":            false,
	"\r\n" + plainStart + "\r\n": false,

	"POST /verify HTTP/1.0\r\n\r\n":                                  false,
	"POST /verify HTTP/1.1\nContent-Length: 1\r\n\r\n":               false,
	plainStart + "X: a\nContent-Length: 1\r\n\r\n":                   false,
	plainStart + "X: a\r\n Content-Length: 1\r\n\r\n":                false,
	plainStart + "Content-Length: 1\r\nContent-Length: 1\r\n\r\n":    false,
	plainStart + "Content-Length: +1\r\n\r\n":                        false,
	plainStart + "Content-Length: 9223372036854775807\r\n\r\n":       false,
	plainStart + "Transfer-Encoding: chunked\r\n\r\n":                false,
	plainStart + "Expect: 100-continue\r\nContent-Length: 1\r\n\r\n": false,
	plainStart + "Connection: close\r\n\r\n":                         false,
	plainStart + "Content-Length\t: 1\r\n\r\n":                       false,
	plainStart + "\vTransfer-Encoding: chunked\r\n\r\n":              false,
	plainStart + "X: a\rContent-Length: 1\r\n\r\n":                   false,
	plainStart + "X: a\r\n\tb: c\r\n\r\n":                            false,
	plainStart + "Content-Length : 1\r\n\r\n":                        false,
}

func TestOnlyAWholePlainHeadIsRead(t *testing.T) {
	for text, want := range heads {
		if _, got := readHead([]byte(text)); got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
}

// On a head that net/http refuses, there is nothing to agree on.
func FuzzAHeadIsReadAsNetHTTPReadsIt(f *testing.F) {
	for text := range heads {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		head, plain := readHead(data)
		unread := bytes.NewReader(data)
		in := bufio.NewReader(unread)
		r, err := http.ReadRequest(in)
		if !plain || err != nil {
			return
		}
		if size := len(data) - unread.Len() - in.Buffered(); head.size != size || head.BodyBytes != r.ContentLength || r.Close ||
			string(head.Route) != r.Method+" "+r.RequestURI || string(head.Authorization) != r.Header.Get("Authorization") {
			t.Errorf("got %+v, but net/http read %d bytes as %+v", head, size, r)
		}
	})
}
