package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/investigate/filters"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// defaultVerdicts is fewer than a page of the API, since each verdict uses up a model's context.
	defaultVerdicts = 20
	// maxContentBytes is how much of each step's content a replay shows.
	maxContentBytes = 16 << 10
)

type tools struct{ *client.Client }

// NewVerifier returns a server with the tools for consumers and responders. The role of
// the client's token determines which of them succeed.
func NewVerifier(c *client.Client) *Server {
	s, t := NewServer("verifierd"), tools{c}
	Add(s, Tool{
		Name:        "verify_output",
		Description: "Decide whether to act on another agent's output. Act only if findings.accepted is true. An output is accepted once: a second call is rejected as a replay.",
	}, t.verify)
	Add(s, Tool{
		Name: "get_decision_history", ReadOnly: true,
		Description: "Get a receipt and its ancestors, each checked against the keys as they are now. A valid history is not permission to act: use verify_output for that.",
	}, t.history)
	Add(s, Tool{
		Name: "replay_decision", ReadOnly: true,
		Description: "Get a receipt's retained content, and the steps that led to it. An admin's reading is recorded.",
	}, t.replay)
	search := filterSchema(filters.Verdicts)
	search.Properties[filters.Accepted].Type = "boolean"
	search.Properties["limit"] = &jsonschema.Schema{Type: "integer", Description: fmt.Sprintf("how many to return; %d by default", defaultVerdicts)}
	search.Properties["cursor"] = &jsonschema.Schema{Type: "string", Description: "the next_cursor of the previous call"}
	Add(s, Tool{
		Name: "search_verdicts", ReadOnly: true, Schema: search,
		Description: "List the recorded verdicts, accepts and rejections, that match every filter, newest first.",
	}, t.search)
	impact := filterSchema(filters.Times)
	impact.Properties["key_id"] = &jsonschema.Schema{Type: "string", Description: "16 hex digits"}
	impact.Required = []string{"key_id"}
	Add(s, Tool{
		Name: "key_impact", ReadOnly: true, Schema: impact,
		Description: "Summarise the accepts that relied on one key: how many, when, for which consumers, and which deployers built on it.",
	}, t.impact)
	return s
}

func filterSchema(offered []filters.Filter) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for _, filter := range offered {
		schema.Properties[filter.Name] = &jsonschema.Schema{Type: "string", Description: strings.ReplaceAll(filter.About, "`", "")}
	}
	return schema
}

// queryOf converts a tool's arguments to query parameters. It keeps unknown names, so that
// the service refuses them instead of a filter being silently dropped.
func queryOf(arguments map[string]any) (url.Values, error) {
	query := url.Values{}
	for name, value := range arguments {
		filter, known := filters.Named(name)
		if !known {
			filter = filters.Filter{Name: name}
		}
		text, isText := value.(string)
		if !isText && name != filters.Accepted && name != "limit" {
			return nil, fmt.Errorf("%s must be a string", name)
		}
		if !isText {
			text = fmt.Sprint(value)
		}
		if err := filter.Set(query, text, time.Now()); err != nil {
			return nil, fmt.Errorf("%s %w", name, err)
		}
	}
	return query, nil
}

func (t tools) search(ctx context.Context, arguments map[string]any) (Result, error) {
	query, err := queryOf(arguments)
	if err != nil {
		return Result{}, err
	}
	if query.Has("format") {
		return Result{}, errors.New("format is not a filter")
	}
	query.Set("limit", cmp.Or(query.Get("limit"), strconv.Itoa(defaultVerdicts)))
	page, err := client.Get[api.Page[api.Verdict]](ctx, t.Client, "/verdicts", query)
	summary := "These are all the remaining matches."
	if page.NextCursor != nil {
		summary = "More verdicts match: call again with next_cursor as cursor."
	}
	return Result{Summary: summary, Findings: map[string]any{"count": len(page.Items), "next_cursor": page.NextCursor}, Untrusted: page.Items}, err
}

func (t tools) impact(ctx context.Context, arguments map[string]any) (Result, error) {
	query, err := queryOf(arguments)
	if err != nil {
		return Result{}, err
	}
	var id receipt.KeyID
	if err := id.UnmarshalText([]byte(query.Get("key_id"))); err != nil {
		return Result{}, fmt.Errorf("key_id %w", err)
	}
	query.Del("key_id")
	impact, err := t.Impact(ctx, id, query)
	return Result{
		Summary:   "To list these verdicts, call search_verdicts with this key_id and accepted true.",
		Findings:  map[string]any{"accepted_verdicts": impact.AcceptedVerdicts, "first_at": impact.FirstAt, "last_at": impact.LastAt},
		Untrusted: map[string]any{"consumers": impact.Consumers, "downstream_deployers": impact.DownstreamDeployers},
	}, err
}

type historyArguments struct {
	ReceiptID receipt.Hash `json:"receipt_id"`
	Limit     int          `json:"limit,omitzero" jsonschema:"How many receipts to follow towards the root; 100 by default."`
}

func validity(valid bool) string {
	if valid {
		return "THE OUTPUT WAS NOT CHECKED: this says nothing about any text that you hold. The receipts are valid: they reach the root, and every one passes its checks."
	}
	return "The history is NOT VALID: it is incomplete, or a receipt in it fails a check."
}

func (t tools) history(ctx context.Context, in historyArguments) (Result, error) {
	history, err := t.History(ctx, in.ReceiptID, cmp.Or(in.Limit, api.DefaultHistoryDepth))
	return Result{
		Summary:   validity(history.Valid),
		Findings:  map[string]any{"valid": history.Valid, "output_checked": false, "complete": history.Complete, "depth": history.Depth, "note": history.Note},
		Untrusted: history.Items,
	}, err
}

type replayArguments struct {
	ReceiptID receipt.Hash `json:"receipt_id"`
}

// A content presents retained bytes in a form that a model can read.
type content struct {
	Bytes     int     `json:"bytes"`
	Text      *string `json:"text"` // nil if they are not UTF-8
	Truncated bool    `json:"truncated,omitzero"`
}

func contentOf(output []byte) *content {
	c := &content{Bytes: len(output)}
	if utf8.Valid(output) {
		c.Truncated = len(output) > maxContentBytes
		c.Text = new(strings.ToValidUTF8(string(output[:min(len(output), maxContentBytes)]), ""))
	}
	return c
}

func (t tools) replay(ctx context.Context, in replayArguments) (Result, error) {
	replay, err := t.Replay(ctx, in.ReceiptID)
	type step struct {
		api.ReplayStep
		Content *content `json:"content,omitzero"`
	}
	steps := make([]step, len(replay.Steps))
	for i, s := range replay.Steps {
		if s.Output != nil {
			steps[i].Content = contentOf(*s.Output)
			s.Output = nil
		}
		steps[i].ReplayStep = s
	}
	return Result{
		Summary: validity(replay.Valid), Findings: map[string]any{"valid": replay.Valid, "output_checked": false},
		Untrusted: map[string]any{"steps": steps, "content": contentOf(replay.Output), "output_salt": replay.OutputSalt},
	}, err
}
