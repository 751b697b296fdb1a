package submission

import (
	"bufio"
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

// maxParts bounds the parts of a form. No valid request has this many members.
const maxParts = 16

// MaxFormBytes bounds the memory of a Form: its members, and an output that may be retained.
const MaxFormBytes = 2 * api.MaxBodyBytes

// Form is a multipart/form-data request that has been read but not yet parsed.
type Form struct {
	members []formMember
	size    int // of the members

	output *receipt.Hash
	kept   [][]byte // the output, or nil if it is too large to be retained
	held   int      // the bytes in kept

	hold func(size int64) error
}

type formMember struct {
	name  string
	value []byte
}

// ReadForm reads a multipart request, and hashes its output as it arrives. Whenever the memory
// that it uses changes, it calls hold with the new total, and stops with hold's error if there
// is one. An error without an errkind comes from hold or from reading the body.
func ReadForm(body io.Reader, boundary string, hold func(size int64) error) (*Form, error) {
	// mime/multipart treats an EOF within a part's headers as the end of the form, which could
	// silently drop an expectation. Replacing EOF with an error means that only the closing
	// boundary can end the form.
	body = io.MultiReader(body, strings.NewReader("\r\n"), cutShort{})
	parts := multipart.NewReader(bufio.NewReaderSize(body, 32<<10), boundary)
	f := &Form{hold: hold}
	for range maxParts {
		part, err := parts.NextRawPart() // NextPart would decode quoted-printable, and so change the bytes
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped EOF is a body that was cut short
			return f, nil
		case err != nil:
		case part.FormName() != "output":
			err = f.readMember(part)
		case f.output != nil:
			err = invalid("the part output is given twice")
		default:
			err = f.readOutput(part)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, invalid("the body has more parts than a request has members")
}

// cutShort is a reader that always reports a truncated body.
type cutShort struct{}

func (cutShort) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

func (f *Form) readMember(part *multipart.Part) error {
	before := int64(f.size + len(part.FormName()))
	value, err := ReadAll(part, func(size int64) error {
		if before+size > api.MaxBodyBytes {
			return TooLarge("a request, less its output,", api.MaxBodyBytes)
		}
		return f.hold(before + size + int64(f.held))
	})
	f.members = append(f.members, formMember{part.FormName(), value})
	f.size = int(before) + len(value)
	return err
}

// readOutput hashes the output. It also keeps the bytes while they are few enough to be
// retained, because a later part may still set retain.
func (f *Form) readOutput(part io.Reader) error {
	digest := sha256.New()
	var (
		chunk []byte
		size  int
	)
	for {
		if size <= api.MaxBodyBytes {
			chunk = make([]byte, min(max(size, 4<<10), 256<<10))
		}
		n, err := fill(part, chunk)
		digest.Write(chunk[:n])
		size += n
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case size > api.MaxOutputBytes:
			return TooLarge("an output", api.MaxOutputBytes)
		case size > api.MaxBodyBytes:
			f.kept = nil
			f.held = 0
		default:
			f.kept = append(f.kept, chunk[:n])
			f.held = size
		}
		if refusal := f.hold(int64(f.size + f.held)); refusal != nil || err != nil {
			f.output = new(receipt.Hash(digest.Sum(nil)))
			return refusal
		}
	}
}

// Cost returns an upper bound, in bytes, on the working memory needed to decide the request.
func (f *Form) Cost() int64 {
	cost := int64(costOfByte * f.held)
	for _, member := range f.members {
		cost += Cost(member.value)
		if member.name == "output_json" {
			cost += costOfSorting(member.value)
		}
	}
	return cost
}

// Parse returns the request, with the same errors as the package's Parse. It joins the parts
// into one JSON object, so that a single parser reads both kinds of request.
func (f *Form) Parse(purpose verify.Purpose) (_ *Submission, err error) {
	object := append(make([]byte, 0, f.size+4*maxParts), '{')
	for i, member := range f.members {
		// Each part must be exactly one JSON value, or it could inject members into the
		// object.
		value := strictjson.TrimBOM(member.value)
		if !jsontext.Value(value).IsValid() {
			return nil, invalid("the part %.64q must hold JSON, so a string needs quotes and curl needs @ before a file's name: %v", member.name, strictjson.Unmarshal(value, new(jsontext.Value)))
		}
		if i > 0 {
			object = append(object, ',')
		}
		object, err = jsontext.AppendQuote(object, member.name)
		if err != nil {
			return nil, invalid("a part's name is not UTF-8")
		}
		object = append(append(object, ':'), value...)
	}
	var output *verify.Output
	if f.output != nil {
		output = &verify.Output{SHA256: *f.output}
	}
	if f.kept != nil {
		output.Content = make([]byte, 0, f.held) // not nil, even if it is empty
		for _, chunk := range f.kept {
			output.Content = append(output.Content, chunk...)
		}
	}
	return parse(append(object, '}'), purpose, output)
}

// ReadAll is like io.ReadAll, but calls hold with the size so far after each read, and stops
// with hold's error if there is one.
func ReadAll(r io.Reader, hold func(size int64) error) ([]byte, error) {
	return io.ReadAll(&meteredReader{Reader: r, hold: hold})
}

type meteredReader struct {
	io.Reader
	hold func(size int64) error
	size int64
}

func (m *meteredReader) Read(into []byte) (int, error) {
	n, err := m.Reader.Read(into)
	m.size += int64(n)
	if refusal := m.hold(m.size); refusal != nil {
		return n, refusal
	}
	return n, err
}

// fill is like io.ReadFull, but returns the reader's own error. The caller can then tell the
// end of a part (io.EOF) from a truncated body (io.ErrUnexpectedEOF).
func fill(r io.Reader, buf []byte) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = r.Read(buf[n:])
		n += more
	}
	return n, err
}
