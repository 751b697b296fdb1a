extends: [recommended-strict]
telemetry: "off"
rules:
  # The project has no licence to name.
  info-license: "off"
apis:
  verifier:
    root: ../openapi.yaml
    x-openapi-ts:
      output: generated/verifier.ts
  sidecar:
    root: ../../internal/signer/sidecar/openapi.yaml
    x-openapi-ts:
      output: generated/sidecar.ts
