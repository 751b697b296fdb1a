package console

import (
	"fmt"
	"io"
	"strings"

	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/internal/verify"
)

// chosenBundle returns the uploaded bundle, or else the pasted one. A page cannot fill in a file
// field, so an uploaded bundle goes back to the browser as if it had been pasted.
func (v *visit) chosenBundle() ([]byte, error) {
	text := strictjson.TrimBOM([]byte(v.field("bundle")))
	if file, _, missing := v.r.FormFile("bundle_file"); missing == nil {
		var err error
		text, err = io.ReadAll(textfile.Decode(file))
		if err != nil {
			return nil, badRequest("the bundle's file is not text: %v", err)
		}
		if textfile.RefusePrivateKeys(string(text)) != nil {
			return nil, badRequest("that file holds a private key, and not a bundle")
		}
		v.Form.Set("bundle", string(text))
	}
	if len(text) > maxFormBytes {
		v.Form.Del("bundle") // It is too large to send back for editing.
	}
	return text, nil
}

// chosenOutput returns the text that was typed or the file that was chosen, now or for the last
// inspection, or nil if there is neither. The form carries the file's digest from one submission
// to the next.
func (v *visit) chosenOutput() (*verify.Output, error) {
	const previous = "previous_output"
	typed := v.Form.Get("output_text")
	file, _, missing := v.r.FormFile("output")
	switch {
	case missing == nil && typed != "":
		return nil, badRequest("give the output as a file or as text, and not both")
	case missing == nil:
		content, err := io.ReadAll(file)
		if err != nil {
			return nil, fmt.Errorf("reading the output file: %w", err)
		}
		output := verify.OutputOf(0, content)
		v.Form.Set(previous, output.SHA256.String())
		return &output, nil
	case typed != "":
		v.Form.Del(previous)
		// A browser sends every line break as CRLF, whatever was typed.
		return new(verify.OutputOf(0, []byte(strings.ReplaceAll(typed, "\r\n", "\n")))), nil
	case !v.Form.Has(previous):
		return nil, nil
	}
	var output verify.Output
	if output.SHA256.UnmarshalText([]byte(v.field(previous))) != nil {
		return nil, badRequest("the digest of the previous output is damaged: choose the file again")
	}
	return &output, nil
}
