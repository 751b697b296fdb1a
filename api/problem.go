package api

import (
	"fmt"
	"net/http"
)

// Problem is an error response in the format of RFC 9457. It means that the request got no
// verdict, so it is neither an accept nor a rejection.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

// Problemf returns a problem with the given HTTP status and a formatted detail, which
// should name the cause.
func Problemf(status int, format string, args ...any) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return fmt.Sprintf("%s (%d %s)", p.Detail, p.Status, p.Title) }

// Page is one page of a list, newest first. Pass NextCursor as the cursor parameter to get
// the next page. It is nil on the last page.
type Page[T any] struct {
	Items      []T     `json:"items"`
	NextCursor *string `json:"next_cursor"`
	// Total is the number of items on all pages. It is nil if the list was not counted.
	Total *int64 `json:"total,omitzero"`
}

// The default and the largest value of a list's limit parameter.
const (
	DefaultPageSize = 100
	MaxPageSize     = 1000
)
