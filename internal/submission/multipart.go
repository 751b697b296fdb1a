package submission

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"mime/multipart"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/receipt"
)

// MaxMultipartBytes bounds a whole multipart body: the output, the other members, and their framing.
const MaxMultipartBytes = api.MaxOutputBytes + api.MaxBodyBytes + 1<<20

// maxParts is more parts than a request has members.
const maxParts = 16

// ParseMultipart reads a multipart/form-data request, hashing its output as it
// arrives. An error that is not an *api.Problem comes from reading the body.
func ParseMultipart(body io.Reader, boundary string, purpose verify.Purpose) (*Submission, error) {
	// The library takes an end among a part's headers for the end of the form,
	// which would drop an expectation. So only the closing boundary may end it.
	body = io.MultiReader(body, strings.NewReader("\r\n"), cutShort{})
	parts := multipart.NewReader(bufio.NewReaderSize(body, 128<<10), boundary)
	members := []byte("{")
	var output *verify.Output
	for range maxParts {
		part, err := parts.NextRawPart() // NextPart would decode quoted-printable, and so change the bytes
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped EOF is a body that was cut short
			return parse(append(members, '}'), purpose, output)
		case err != nil:
		case part.FormName() != "output":
			members, err = appendMember(members, part)
		case output != nil:
			err = invalid("the part output is given twice")
		default:
			output, err = hashOutput(part)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, invalid("the body has more parts than a request has members")
}

type cutShort struct{}

func (cutShort) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

// appendMember adds a part to a JSON object, so that one parser reads both kinds of request.
func appendMember(object []byte, part *multipart.Part) ([]byte, error) {
	room := api.MaxBodyBytes - len(object)
	value, err := io.ReadAll(io.LimitReader(part, int64(room)+1))
	if err != nil {
		return nil, err
	}
	if len(value) > room {
		return nil, TooLarge("a request, less its output,", api.MaxBodyBytes)
	}
	// A part that is exactly one value cannot add members of its own.
	if value = strictjson.TrimBOM(value); !jsontext.Value(value).IsValid() {
		return nil, invalid("the part %.64q must hold JSON: %v", part.FormName(), strictjson.Unmarshal(value, new(jsontext.Value)))
	}
	if len(object) > 1 {
		object = append(object, ',')
	}
	if object, err = jsontext.AppendQuote(object, part.FormName()); err != nil {
		return nil, invalid("a part's name is not UTF-8")
	}
	return append(append(object, ':'), value...), nil
}

// hashOutput keeps the content only while it is small enough to be retained,
// which a later part may yet ask for.
func hashOutput(part io.Reader) (*verify.Output, error) {
	digest := sha256.New()
	var (
		kept  [][]byte
		chunk []byte
		size  int
	)
	for {
		if size <= api.MaxBodyBytes {
			chunk = make([]byte, min(max(size, 4<<10), 256<<10))
		}
		n, err := fill(part, chunk)
		digest.Write(chunk[:n])
		if size += n; size > api.MaxOutputBytes {
			return nil, TooLarge("an output", api.MaxOutputBytes)
		}
		if kept = append(kept, chunk[:n]); size > api.MaxBodyBytes {
			kept = nil
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	output := &verify.Output{SHA256: receipt.Hash(digest.Sum(nil))}
	if kept != nil {
		if output.Content = bytes.Join(kept, nil); output.Content == nil {
			output.Content = []byte{}
		}
	}
	return output, nil
}

// fill is io.ReadFull, but keeps the end of a part apart from a body that was cut short.
func fill(r io.Reader, buf []byte) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = r.Read(buf[n:])
		n += more
	}
	return n, err
}
