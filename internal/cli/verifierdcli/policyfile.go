package verifierdcli

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/strictjson"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/internal/textfile/yamlfile"
	"github.com/verifierd/verifierd/internal/verify"
	"github.com/verifierd/verifierd/internal/verify/policy"
)

// readPolicyFile returns the policies in a YAML or JSON file, without validating them.
func readPolicyFile(path string) ([]api.Policy, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	documents, err := yamlfile.Documents(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var policies []api.Policy
	for i, document := range documents {
		found, err := parsePolicies(document)
		if err != nil && len(documents) > 1 {
			return nil, fmt.Errorf("%s: document %d: %w", path, i+1, err)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		policies = append(policies, found...)
	}
	if len(policies) == 0 {
		return nil, fmt.Errorf("%s holds no policies", path)
	}
	return policies, nil
}

// parsePolicies reads one policy, a list of them, or what `keys export` prints.
func parsePolicies(document jsontext.Value) (policies []api.Policy, err error) {
	if document.Kind() == '[' {
		err = strictjson.Unmarshal(document, &policies)
		return policies, err
	}
	var members map[string]jsontext.Value
	if json.Unmarshal(document, &members) == nil && (members["policies"] != nil || members["keys"] != nil) {
		var export keyFile
		err = strictjson.Unmarshal(document, &export)
		return export.Policies, err
	}
	var one api.Policy
	err = strictjson.Unmarshal(document, &one)
	return []api.Policy{one}, err
}

// compilePolicies validates policies as the service does, and refuses two that share a name.
func compilePolicies(definitions []api.Policy) ([]verify.Policy, error) {
	var policies []verify.Policy
	named := map[string]bool{}
	for _, definition := range definitions {
		compiled, err := policy.Compile(definition)
		if err != nil {
			return nil, fmt.Errorf("policy %.64q: %w", definition.Name, err)
		}
		if named[definition.Name] {
			return nil, fmt.Errorf("two policies are named %q", definition.Name)
		}
		named[definition.Name] = true
		policies = append(policies, compiled)
	}
	return policies, nil
}
