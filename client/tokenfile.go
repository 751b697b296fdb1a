package client

import (
	"sync"
	"time"

	"github.com/verifierd/verifierd/internal/textfile"
)

// tokenFileInterval is how long a token is used before its file is read again.
const tokenFileInterval = time.Second

// NewWithTokenFile is like [New], but takes the token or JWT from a file, and follows the file as
// it changes. Use it for a Kubernetes projected service account token. It fails if the file
// cannot be read now. A call fails if the file cannot be read then, and uses no earlier token.
func NewWithTokenFile(baseURL, path string, options ...Option) (*Client, error) {
	file := &tokenFile{path: path}
	token, err := file.read()
	if err != nil {
		return nil, err
	}
	c, err := New(baseURL, token, options...)
	if err != nil {
		return nil, err
	}
	c.authorization = file.authorization
	return c, nil
}

type tokenFile struct {
	path string

	mu     sync.Mutex
	header string
	readAt time.Time
}

func (f *tokenFile) read() (string, error) {
	return textfile.ParseSetting("the token's path", f.path, func(text []byte) (string, error) { return textfile.ParseToken(string(text)) })
}

// authorization returns the Authorization header. Its error is transient, because a file that is
// rewritten in place is empty for a moment.
func (f *tokenFile) authorization() (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) >= tokenFileInterval {
		token, err := f.read()
		if err != nil {
			return "", &transient{error: err}
		}
		f.header = "Bearer " + token
		f.readAt = time.Now()
	}
	return f.header, nil
}
