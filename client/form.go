package client

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"mime/multipart"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
)

// inlineOutputBytes is the size of the largest output that is sent inside the JSON. There
// it counts against the request's size limit, enlarged by escapes or base64. Larger
// outputs are sent in a multipart form.
const inlineOutputBytes = 1 << 20

// takeLargeOutput removes a large output from the request and returns its bytes. It
// returns nil if the request has no large output.
func takeLargeOutput(request *api.Request) io.Reader {
	if text := request.Output; text != nil && len(*text) > inlineOutputBytes {
		request.Output = nil
		return strings.NewReader(*text)
	}
	if encoded := request.OutputBase64; encoded != nil && len(*encoded) > inlineOutputBytes {
		request.OutputBase64 = nil
		return base64.NewDecoder(base64.StdEncoding, strings.NewReader(*encoded))
	}
	return nil
}

// A form is a multipart body.
type form struct {
	bytes.Buffer
	contentType string
}

func newForm(request api.Request, output io.Reader) (*form, error) {
	text, err := encode(request)
	if err != nil {
		return nil, err
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(text, &members); err != nil {
		return nil, err
	}
	f := new(form)
	parts := multipart.NewWriter(f)
	f.contentType = parts.FormDataContentType()
	for name, value := range members {
		if err := parts.WriteField(name, string(value)); err != nil {
			return nil, fmt.Errorf("encode the form: %w", err)
		}
	}
	part, err := parts.CreateFormField("output")
	if err != nil {
		return nil, fmt.Errorf("encode the form: %w", err)
	}
	if _, err := io.Copy(part, output); err != nil {
		return nil, fmt.Errorf("output_base64 must be standard base64 with padding: %w", err)
	}
	return f, parts.Close()
}
