package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/verifierd/verifierd/internal/datadir"
)

// wholeTrace is every step that leads to a payment, as the console labels it.
var wholeTrace = []string{
	"#0 acme / buyer input",
	"#1 acme / buyer tool call a2a:supplier",
	"#b0.2 globex / supplier input",
	"#b0.3 globex / supplier tool call price",
	"#b0.4 globex / supplier tool result",
	"#b0.5 globex / supplier output",
	"#2 acme / buyer tool result",
	"#3 acme / buyer tool call payments",
}

var (
	// The chain comes first on the page. The timeline below it has the same kind of row.
	chainSection = regexp.MustCompile(`(?s)<p class="node">.*?</section>`)
	receiptRow   = regexp.MustCompile(`(?s)<p class="node">(.*?)<span class="key">`)
	htmlTag      = regexp.MustCompile(`<[^>]*>`)
)

// showTrace prints the receipts that acme's console shows for a payment's verdict, and
// returns the address of that page.
func (s *story) showTrace(ctx context.Context, verdict uuid.UUID) (page string, err error) {
	page = s.acme.url + "/console/verdicts/" + verdict.String()
	html, err := s.acme.readConsole(ctx, page)
	if err != nil {
		return "", err
	}
	var steps []string
	for _, row := range receiptRow.FindAllStringSubmatch(chainSection.FindString(html), -1) {
		words := strings.Fields(htmlTag.ReplaceAllString(row[1], " "))
		fmt.Printf("            %-6s %s\n", words[0], strings.Join(words[1:], " "))
		steps = append(steps, strings.Join(words, " "))
	}
	if !slices.Equal(steps, wholeTrace) {
		return "", fmt.Errorf("the console should show %q", wholeTrace)
	}
	return page, nil
}

// readConsole signs in as the company's admin, and returns a page.
func (c *company) readConsole(ctx context.Context, page string) (string, error) {
	token, err := c.data.Read(datadir.AdminToken)
	if err != nil {
		return "", err
	}
	cookies, err := cookiejar.New(nil)
	if err != nil {
		return "", err
	}
	browser := &http.Client{Jar: cookies}
	form := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	if _, err := fetch(ctx, browser, http.MethodPost, c.url+"/console/sign-in", url.Values{"token": {token}}.Encode(), form); err != nil {
		return "", fmt.Errorf("sign in to %s's console: %w", c.name, err)
	}
	return fetch(ctx, browser, http.MethodGet, page, "", nil)
}
