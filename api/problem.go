package api

import (
	"fmt"
	"net/http"
)

// Problem is an RFC 9457 error. It is never a verdict.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

// Problemf returns a problem whose detail names the cause.
func Problemf(status int, format string, args ...any) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return fmt.Sprintf("%s (%d %s)", p.Detail, p.Status, p.Title) }

// Page is one page of a list, newest first. NextCursor is nil on the last.
type Page[T any] struct {
	Items      []T     `json:"items"`
	NextCursor *string `json:"next_cursor"`
}

// Page sizes.
const (
	DefaultPageSize = 100
	MaxPageSize     = 1000
)
