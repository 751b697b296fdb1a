package carriage

import (
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// withFastParts replaces the SDK's decoder of parts, which hold nearly all of a large message.
// That decoder scans each part's text four times, and is slower than all the rest of parsing.
var withFastParts = json.WithUnmarshalers(json.UnmarshalFromFunc(decodeParts))

// decodeParts reads parts in normal form, each of which has exactly one kind of content.
func decodeParts(decoder *jsontext.Decoder, parts *a2a.ContentParts) error {
	var written []struct {
		Text      *string        `json:"text"`
		Raw       *[]byte        `json:"raw"`
		URL       string         `json:"url"`
		Data      any            `json:"data"`
		Filename  string         `json:"filename"`
		MediaType string         `json:"mediaType"`
		Metadata  map[string]any `json:"metadata"`
	}
	if err := json.UnmarshalDecode(decoder, &written); err != nil {
		return err
	}
	for _, each := range written {
		part := &a2a.Part{Filename: each.Filename, MediaType: each.MediaType, Metadata: each.Metadata}
		switch {
		case each.Text != nil:
			part.Content = a2a.Text(*each.Text)
		case each.Raw != nil:
			part.Content = a2a.Raw(*each.Raw)
		case each.URL != "":
			part.Content = a2a.URL(each.URL)
		default:
			part.Content = a2a.Data{Value: each.Data}
		}
		*parts = append(*parts, part)
	}
	return nil
}

// decode sets the event's Value from its normal form.
func (e *Event) decode() error {
	switch e.kind() {
	case "message":
		e.Value = new(a2a.Message)
	case "task":
		e.Value = new(a2a.Task)
	case "statusUpdate":
		e.Value = new(a2a.TaskStatusUpdateEvent)
	default:
		e.Value = new(a2a.TaskArtifactUpdateEvent)
	}
	return json.Unmarshal(e.body(), e.Value, withFastParts)
}
