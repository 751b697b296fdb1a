package console_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
	"github.com/verifierd/verifierd/internal/testkit/servertest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// A user sends what a browser would, and follows no redirect.
type user struct {
	t           *testing.T
	url, cookie string
}

func signedIn(t *testing.T, caller *servertest.Caller) user {
	t.Helper()
	u := user{t: t, url: caller.URL}
	cookie := u.post("/console/sign-in", "token", caller.Token).want(http.StatusSeeOther).Cookies()[0]
	u.cookie = cookie.Name + "=" + cookie.Value
	return u
}

type reply struct {
	*http.Response
	t    *testing.T
	body string
}

func (u user) do(method, path string, body []byte, headers ...string) *reply {
	request := must.Get(http.NewRequest(method, u.url+path, bytes.NewReader(body)))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Cookie", u.cookie)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		u.t.Fatal(err)
	}
	defer response.Body.Close()
	return &reply{response, u.t, string(must.Get(io.ReadAll(response.Body)))}
}

func encode(pairs ...string) []byte {
	form := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	return []byte(form.Encode())
}

func (u user) get(path string) *reply { return u.do("GET", path, nil) }

// post sends a form that has not been sent before.
func (u user) post(path string, pairs ...string) *reply {
	return u.do("POST", path, encode(append([]string{"form_id", rand.Text()}, pairs...)...))
}

// follow opens the page that a form leads to, with the cookie that carries its outcome.
func (u user) follow(r *reply) *reply {
	to := r.location()
	for _, cookie := range r.Cookies() {
		u.cookie += "; " + cookie.Name + "=" + cookie.Value
	}
	return u.get(to)
}

func (r *reply) want(status int, texts ...string) *reply {
	r.t.Helper()
	shown := r.text()
	if r.StatusCode != status {
		r.t.Fatalf("%s %s: got %d, want %d: %.600s", r.Request.Method, r.Request.URL, r.StatusCode, status, shown)
	}
	for _, text := range texts {
		if !strings.Contains(shown, text) {
			r.t.Errorf("%s does not show %q: %.3000s", r.Request.URL, text, shown)
		}
	}
	return r
}

func (r *reply) lacks(texts ...string) *reply {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.body, text) || strings.Contains(r.text(), text) {
			r.t.Errorf("%s shows %q", r.Request.URL, text)
		}
	}
	return r
}

func (r *reply) location() string {
	r.t.Helper()
	return r.want(http.StatusSeeOther).Header.Get("Location")
}

func (r *reply) document() *html.Node { return must.Get(html.Parse(strings.NewReader(r.body))) }

func (r *reply) text() string {
	var text strings.Builder
	for n := range r.document().Descendants() {
		if n.Type == html.TextNode {
			text.WriteString(n.Data)
		}
	}
	return strings.Join(strings.Fields(text.String()), " ")
}

// attributes returns every value of one attribute in the page.
func (r *reply) attributes(name string) (values []string) {
	for n := range r.document().Descendants() {
		for _, attribute := range n.Attr {
			if attribute.Key == name {
				values = append(values, attribute.Val)
			}
		}
	}
	return values
}

// crawl visits the pages that links lead to, but only a few with one shape of address.
func (u user) crawl(visit func(*reply)) {
	const perShape = 3
	seen, shapes := map[string]bool{}, map[string]int{}
	for queue := []string{"/console/search"}; len(queue) > 0; queue = queue[1:] {
		address := must.Get(url.Parse(queue[0]))
		shape := ids.ReplaceAllString(address.Path, "") + values.ReplaceAllString(address.RawQuery, "")
		if address.Path == "" || seen[address.RequestURI()] || shapes[shape] == perShape {
			continue
		}
		seen[address.RequestURI()] = true
		shapes[shape]++
		page := u.get(address.RequestURI())
		if page.StatusCode == http.StatusSeeOther {
			queue = append(queue, page.location())
			continue
		}
		if page.want(http.StatusOK); strings.HasPrefix(page.Header.Get("Content-Type"), "text/html") {
			visit(page)
			queue = append(queue, page.attributes("href")...)
		}
	}
}

var (
	ids    = regexp.MustCompile(`[0-9a-f-]{16,}`)
	values = regexp.MustCompile(`=[^&]*`)
)
