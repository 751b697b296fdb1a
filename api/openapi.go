package api

import _ "embed" // for the description

// OpenAPI is the description that the server gives at /openapi.yaml.
//
//go:embed openapi.yaml
var OpenAPI string
