package client

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
)

// inlineOutputBytes is the most output that goes in JSON, where it counts
// against the limit of a request along with its escapes or its base64.
const inlineOutputBytes = 1 << 20

// takeLargeOutput removes a large output from the request. It returns nil if there is none.
func takeLargeOutput(request *api.Request) (output io.Reader) {
	switch text, encoded := request.Output, request.OutputBase64; {
	case text != nil && len(*text) > inlineOutputBytes:
		request.Output, output = nil, strings.NewReader(*text)
	case encoded != nil && len(*encoded) > inlineOutputBytes:
		request.OutputBase64, output = nil, base64.NewDecoder(base64.StdEncoding, strings.NewReader(*encoded))
	}
	return output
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
		err = errors.Join(err, parts.WriteField(name, string(value)))
	}
	part, partErr := parts.CreateFormField("output")
	if err = errors.Join(err, partErr); err != nil {
		return nil, err
	}
	if _, err := io.Copy(part, output); err != nil {
		return nil, fmt.Errorf("output_base64 must be standard base64 with padding: %w", err)
	}
	return f, parts.Close()
}
