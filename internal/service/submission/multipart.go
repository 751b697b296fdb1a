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

// maxParts is more parts than a request has members.
const maxParts = 16

// MaxFormBytes bounds what a Form holds: its members, and an output that may be retained.
const MaxFormBytes = 2 * api.MaxBodyBytes

// Form is a multipart/form-data request that has arrived, but is not parsed yet.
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

// ReadForm reads a request, hashing its output as it arrives. It tells hold
// how many bytes it holds whenever that changes, and stops if hold refuses.
// An error that is not an *api.Problem comes from reading the body.
func ReadForm(body io.Reader, boundary string, hold func(size int64) error) (*Form, error) {
	// The library takes an end among a part's headers for the end of the form,
	// which would drop an expectation. So only the closing boundary may end it.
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
	f.members, f.size = append(f.members, formMember{part.FormName(), value}), int(before)+len(value)
	return err
}

// readOutput keeps the content only while it is small enough to be retained,
// which a later part may yet ask for.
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
		switch size += n; {
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case size > api.MaxOutputBytes:
			return TooLarge("an output", api.MaxOutputBytes)
		case size > api.MaxBodyBytes:
			f.kept, f.held = nil, 0
		default:
			f.kept, f.held = append(f.kept, chunk[:n]), size
		}
		if refusal := f.hold(int64(f.size + f.held)); refusal != nil || err != nil {
			f.output = new(receipt.Hash(digest.Sum(nil)))
			return refusal
		}
	}
}

// Cost bounds the memory that deciding the request takes.
func (f *Form) Cost() int64 {
	cost := int64(costOfByte * f.held)
	for _, member := range f.members {
		cost += Cost(member.value)
	}
	return cost
}

// Parse makes a JSON object of the parts, so that one parser reads both kinds of request.
func (f *Form) Parse(purpose verify.Purpose) (_ *Submission, err error) {
	object := append(make([]byte, 0, f.size+4*maxParts), '{')
	for i, member := range f.members {
		// A part that is exactly one value cannot add members of its own.
		value := strictjson.TrimBOM(member.value)
		if !jsontext.Value(value).IsValid() {
			return nil, invalid("the part %.64q must hold JSON, so a string needs quotes and curl needs @ before a file's name: %v", member.name, strictjson.Unmarshal(value, new(jsontext.Value)))
		}
		if i > 0 {
			object = append(object, ',')
		}
		if object, err = jsontext.AppendQuote(object, member.name); err != nil {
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

// ReadAll is io.ReadAll, but tells hold the size so far, and stops if hold refuses.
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

// fill is io.ReadFull, but keeps the end of a part apart from a body that was cut short.
func fill(r io.Reader, buf []byte) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = r.Read(buf[n:])
		n += more
	}
	return n, err
}
