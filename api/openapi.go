package api

import _ "embed" // Enables go:embed.

// OpenAPI is the OpenAPI document that the service serves at /openapi.yaml.
//
//go:embed openapi.yaml
var OpenAPI string
