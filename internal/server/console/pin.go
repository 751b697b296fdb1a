package console

import (
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/registry"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/receipt"
)

const (
	// maxOfferedDeployers limits the names that the form suggests as the user types.
	maxOfferedDeployers = 1000
	// maxSimilarDeployers limits those that it suggests in place of a new name.
	maxSimilarDeployers = 5
)

func pinKey(v *visit) (outcome, error) {
	request, err := v.pinRequest()
	if err != nil {
		return outcome{}, err
	}
	// This comes before the question, whose page holds the key, in case that is a private one.
	if err := v.api.Registry.CheckPin(v.admitted.Snapshot, request); err != nil {
		return outcome{}, err
	}
	if !v.admitted.Snapshot.HasDeployer(request.Deployer) {
		if err := v.confirm(v.newDeployerQuestion(request.Deployer)); err != nil {
			return outcome{}, err
		}
	}
	key, created, err := v.api.Registry.Pin(v.r.Context(), registry.By(v.Caller), request)
	if err != nil {
		return outcome{}, err
	}
	if !created {
		return outcome{}, nothingChanged("key " + key.KeyID.String() + " is pinned already")
	}
	return keyChanged(key, "Pinned this key for "+name(key.Deployer)+"."), nil
}

func (v *visit) pinRequest() (request *api.PinKey, err error) {
	request = &api.PinKey{Deployer: v.field("deployer"), SystemID: v.optional("system_id"), TenantID: v.optional("tenant_id")}
	if typed := v.Form.Get("deployer"); v.admitted.Snapshot.HasDeployer(typed) {
		request.Deployer = typed // Its name may really have spaces around it.
	}
	request.PublicKey, err = jsontext.AppendQuote(nil, v.field("public_key"))
	if err != nil {
		return nil, badRequest("the public key must be text")
	}
	request.NotBefore, err = v.optionalTime("not_before")
	if err != nil {
		return nil, err
	}
	request.NotAfter, err = v.optionalTime("not_after")
	if err != nil {
		return nil, err
	}
	request.KeyID, err = v.optionalKeyID()
	return request, err
}

func (v *visit) optionalKeyID() (*receipt.KeyID, error) {
	if v.field("key_id") == "" {
		return nil, nil
	}
	id := new(receipt.KeyID)
	if id.UnmarshalText([]byte(v.field("key_id"))) != nil {
		return nil, badRequest("the key id must be 16 hex digits")
	}
	return id, nil
}

func (v *visit) newDeployerQuestion(deployer string) question {
	q := question{
		Title:    fmt.Sprintf("Create the deployer %s?", name(deployer)),
		Warnings: []string{"No deployer has exactly this name. A key signs only for its own deployer, and cannot be moved to another."},
		Button:   "Create it and pin the key",
	}
	similar := v.admitted.Snapshot.SimilarDeployers(deployer)
	for _, other := range similar[:min(len(similar), maxSimilarDeployers)] {
		q.Alternatives = append(q.Alternatives, alternative{Button: "Pin it for " + name(other) + " instead", Field: "deployer", Value: other})
	}
	return q
}

// OfferedDeployers returns the names that the form's Deployer field suggests.
func (v *visit) OfferedDeployers() []string {
	return v.admitted.Snapshot.DeployerNames(maxOfferedDeployers)
}

// TypedPublicKey returns the form's public key, to be shown again. It returns "" for anything
// that Pin would not take, because that may be a private key.
func (v *visit) TypedPublicKey() string {
	id, err := v.optionalKeyID()
	if err != nil {
		return ""
	}
	if public, err := pubkey.Parse(v.field("public_key")); err != nil || pubkey.CheckID(public, id) != nil {
		return ""
	}
	return v.field("public_key")
}

// TypedKeyID returns the form's key id, unless it is long enough to be a private key in the
// wrong field.
func (v *visit) TypedKeyID() string {
	const shortestKey = 43 // 32 bytes in base64
	if len(v.field("key_id")) >= shortestKey {
		return ""
	}
	return v.field("key_id")
}
