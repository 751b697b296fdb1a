package console

import (
	"embed"
	"encoding/hex"
	"fmt"
	"html/template"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

//go:embed templates static
var files embed.FS

// maxShownBytes limits the size of one block of content or JSON on a page.
const maxShownBytes = 64 << 10

var functions = template.FuncMap{
	"link": link, "name": name, "clip": clip, "short": short, "exact": exact, "indented": indented, "excerpt": excerpt, "json": toJSON, "member": member,
	"count": count, "plural": plural, "sentence": sentence, "explain": explain, "deref": func(s *string) string { return *s },
	"leaf": last[api.Link], "last": last[receipt.Hash],
	"isSet":   func(names []string) bool { return names != nil }, // An empty list is set, and allows nothing.
	"isNil":   func(id uuid.UUID) bool { return id == uuid.Nil },
	"stamp":   stamp,
	"rfc3339": func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },
	"words":   func(value any) string { return strings.ReplaceAll(fmt.Sprint(value), "_", " ") },
}

// templates returns each page's template by name. Every page includes the files whose
// names begin with "shared".
var templates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/shared*"))
	names, _ := fs.Glob(files, "templates/*") // Glob fails only on a malformed pattern.
	parsed := map[string]*template.Template{}
	for _, file := range names {
		parsed[strings.TrimSuffix(path.Base(file), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, file))
	}
	return parsed
})

// render sends a page. It escapes invisible and direction-changing characters in the
// finished HTML, so that no template can forget to.
func (v *visit) render(page, title string, data any) error {
	v.Title = title
	v.Data = data
	v.Notice = v.takeNotice()
	var html strings.Builder
	if err := templates()[page].ExecuteTemplate(&html, "layout", v); err != nil {
		return fmt.Errorf("rendering the %s page: %w", page, err)
	}
	lines := strings.Split(html.String(), "\n")
	for i, line := range lines {
		lines[i] = textfile.Safe(line)
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if v.Problem != nil {
		v.w.WriteHeader(v.Problem.Status)
	} else {
		v.w.WriteHeader(http.StatusOK)
	}
	_, _ = io.WriteString(v.w, strings.Join(lines, "\n")) // This fails only if the browser has disconnected.
	return nil
}

// exact encodes the value of a form field as character references. The browser must send
// the value back unchanged, so render must find nothing in it to escape.
func exact(text string) template.HTML {
	var escaped strings.Builder
	for _, r := range template.HTMLEscapeString(strings.ReplaceAll(text, "\r\n", "\n")) {
		if r == '\n' || ' ' <= r && r <= '~' {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "&#%d;", r)
		}
	}
	return template.HTML(escaped.String())
}

// name prepares a name for display. It quotes a name with extra white space, which a
// browser would collapse so that it looked like another name.
func name(text string) string {
	switch {
	case text == "":
		return "?"
	case strings.Join(strings.Fields(text), " ") != text:
		return strings.ReplaceAll(strconv.Quote(clip(receipt.MaxNameBytes, text)), "  ", ` \x20`)
	}
	return clip(receipt.MaxNameBytes, text)
}

func stamp(t time.Time) string { return t.UTC().Format(time.DateTime) }

func clip(limit int, text string) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

func last[T any](list []T) (item T) {
	if len(list) > 0 {
		item = list[len(list)-1]
	}
	return item
}

// short returns the first twelve digits of a digest.
func short(id fmt.Stringer) string { return id.String()[:12] }

func indented(text string) string {
	if len(text) <= maxShownBytes {
		value := jsontext.Value(text)
		if value.Indent(jsontext.WithIndent("  ")) == nil {
			text = string(value)
		}
	}
	return clip(maxShownBytes, text)
}

// member prepares a JSON value for display in a sentence.
func member(value jsontext.Value) string {
	var text string
	switch {
	case value == nil:
		return "none"
	case json.Unmarshal(value, &text) == nil:
		return name(text)
	}
	return clip(2000, string(value))
}

func toJSON(value any) (string, error) {
	encoded, err := json.Marshal(value)
	return string(encoded), err
}

// excerpt returns the start of some content, as text if it is UTF-8 and otherwise as a hex
// dump.
func excerpt(limit int, content []byte) string {
	if utf8.Valid(content) {
		return clip(limit, string(content[:min(len(content), limit+1)]))
	}
	return clip(limit, hex.Dump(content[:min(len(content), limit)]))
}

func count(n any) string {
	if total, ok := n.(*int64); ok {
		n = *total
	}
	return message.NewPrinter(language.English).Sprint(n)
}

func plural(n any, noun string) string {
	if count(n) != "1" {
		noun += "s"
	}
	return count(n) + " " + noun
}

// sentence capitalises a message and ends it with a full stop. A message that begins with
// the name of a JSON member keeps its case.
func sentence(text string) string {
	word, _, _ := strings.Cut(text, " ")
	if first, size := utf8.DecodeRuneInString(text); size > 0 && !strings.ContainsAny(word, "_.") {
		text = string(unicode.ToUpper(first)) + text[size:]
	}
	return strings.TrimSuffix(text, ".") + "."
}
