package receipt

import (
	"errors"
	"fmt"
	"mime"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// HTTPRequestAttribute is the member of a payload's attributes that holds an [HTTPRequest].
const HTTPRequestAttribute = "verifierd.http_request"

// HTTPRequest is the HTTP request in which a receipt's output is to be the body. The
// verifier does not interpret it. The consumer that receives the request enforces it.
type HTTPRequest struct {
	Method string `json:"method"`
	// Target is the path and the query, exactly as the request line spells them, such as
	// "/refunds?notify=1".
	Target string `json:"target,omitzero"`
	// TargetHash takes the place of Target in a request that [HTTPRequest.Conceal] made. The
	// output is then a [Salt] followed by the body, and TargetHash is that salt's hash of
	// the target.
	TargetHash *Hash `json:"target_hash,omitzero"`
	// ContentType is the body's media type. It may be empty.
	ContentType string `json:"content_type,omitzero"`
	// IdempotencyKey, if set, is the same in all of the producer's attempts at one operation.
	// Each attempt needs a receipt of its own, so its verdict cannot serve as that key.
	IdempotencyKey string `json:"idempotency_key,omitzero"`
}

// HTTPMethods lists the methods that an [HTTPRequest] may have.
func HTTPMethods() []string {
	return []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
}

// Validate returns an error that names the member if the request could not be sent.
func (h *HTTPRequest) Validate() error {
	switch {
	case !slices.Contains(HTTPMethods(), h.Method):
		return fmt.Errorf("method must be one of %s", strings.Join(HTTPMethods(), ", "))
	case (h.Target == "") == (h.TargetHash == nil):
		return errors.New("exactly one of target and target_hash is needed")
	case h.TargetHash == nil && (h.Target[0] != '/' || !isPrintableASCII(h.Target) || strings.ContainsAny(h.Target, " #")):
		return errors.New("target must be a percent-encoded path with an optional query, such as /refunds?notify=1")
	case h.ContentType != "" && !isMediaType(h.ContentType):
		return errors.New("content_type must be a media type, such as application/json")
	case h.IdempotencyKey != "" && CheckName(h.IdempotencyKey) != nil:
		return fmt.Errorf("idempotency_key %w", CheckName(h.IdempotencyKey))
	}
	return nil
}

func isMediaType(text string) bool {
	mediaType, _, err := mime.ParseMediaType(text)
	return err == nil && strings.Contains(mediaType, "/") && isPrintableASCII(text)
}

func isPrintableASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

// AddTo returns attributes, which may be nil, with the request added. It returns an error if
// the request is invalid, or if the attributes are not an object or already hold a request.
func (h *HTTPRequest) AddTo(attributes jsontext.Value) (jsontext.Value, error) {
	if err := h.Validate(); err != nil {
		return nil, err
	}
	members, err := attributeMembers(attributes)
	if err != nil {
		return nil, err
	}
	if members[HTTPRequestAttribute] != nil {
		return nil, fmt.Errorf("the attributes already have %s", HTTPRequestAttribute)
	}
	members[HTTPRequestAttribute], err = json.Marshal(h)
	if err != nil {
		return nil, err
	}
	return json.Marshal(members)
}

func attributeMembers(attributes jsontext.Value) (map[string]jsontext.Value, error) {
	members := map[string]jsontext.Value{}
	if len(attributes) > 0 && attributes.Kind() != 'n' && json.Unmarshal(attributes, &members) != nil {
		return nil, errors.New("the attributes must be a JSON object")
	}
	return members, nil
}

// HTTPRequest returns the request that the payload signs, or nil if it signs none. An
// unknown member is an error, because it could be a restriction that nothing enforces.
func (p *Payload) HTTPRequest() (*HTTPRequest, error) {
	members, err := attributeMembers(p.Attributes)
	if err != nil || members[HTTPRequestAttribute] == nil {
		return nil, err
	}
	request := new(HTTPRequest)
	if json.Unmarshal(members[HTTPRequestAttribute], request, json.RejectUnknownMembers(true)) != nil {
		return nil, fmt.Errorf("%s must be an object of strings: method, target or target_hash, and optionally content_type and idempotency_key", HTTPRequestAttribute)
	}
	if err := request.Validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", HTTPRequestAttribute, err)
	}
	return request, nil
}

// Conceal returns the request and the output to sign so that someone who holds the receipt
// can neither read the target nor confirm a guess at the body.
func (h *HTTPRequest) Conceal(body []byte) (concealed *HTTPRequest, output []byte) {
	salt := NewSalt()
	concealed = new(*h)
	concealed.Target = ""
	concealed.TargetHash = new(salt.Hash(Sum([]byte(h.Target))))
	return concealed, slices.Concat(salt[:], body)
}

// Match reports whether the method and the target are the signed ones, byte for byte. If so,
// it returns the part of the output that is the body. It does not check the output itself.
func (h *HTTPRequest) Match(method, target string, output []byte) (body []byte, ok bool) {
	if h.TargetHash == nil {
		return output, method == h.Method && target == h.Target
	}
	const saltBytes = len(Salt{})
	if len(output) < saltBytes {
		return nil, false
	}
	return output[saltBytes:], method == h.Method && Salt(output).Hash(Sum([]byte(target))) == *h.TargetHash
}
