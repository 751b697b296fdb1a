openapi: 3.0.3
info:
  title: attest sidecar
  version: "1"
  description: |
    Signs receipts for one deployer's agents. An unknown or repeated member is a 400, and `null`
    counts as absent, except in `output_json`. A body may have `Content-Encoding: gzip`.
    verifierd's own description has the format of a receipt.
servers:
  - {url: "http://127.0.0.1:8471", description: The local listener.}
security:
  - token: []
tags:
  - {name: Sign, description: Receipts and delegations.}
  - {name: Grants, description: Co-signing a child's finished receipt online.}
  - {name: Service, description: The state of this sidecar.}

paths:
  /sign:
    post:
      operationId: sign
      tags: [Sign]
      summary: Sign an output, a step of a turn, or the input of a delegation
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SignRequest"}}}
      responses:
        "200":
          description: Signed.
          content: {application/json: {schema: {$ref: "#/components/schemas/SignAnswer"}}}
        "4XX": {$ref: "#/components/responses/Refused"}
        "5XX": {$ref: "#/components/responses/Failed"}
  /delegations:
    post:
      operationId: delegate
      tags: [Sign]
      summary: Write and co-sign a child's input in advance
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/DelegationRequest"}}}
      responses:
        "200":
          description: The delegation to send with the task.
          content: {application/json: {schema: {$ref: "#/components/schemas/DelegationAnswer"}}}
        "4XX": {$ref: "#/components/responses/Refused"}
        "5XX": {$ref: "#/components/responses/Failed"}
  /grants:
    post:
      operationId: grant
      tags: [Grants]
      summary: Promise to co-sign a child's receipt
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/GrantRequest"}}}
      responses:
        "200":
          description: The grant, which is a secret for the child.
          content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}
        "4XX": {$ref: "#/components/responses/Refused"}
        "5XX": {$ref: "#/components/responses/Failed"}
  /cosign:
    servers:
      - {url: "https://127.0.0.1:8472", description: "The partner listener, at `--partner-listen`."}
    post:
      operationId: cosign
      tags: [Grants]
      summary: Redeem a grant
      security: []
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/CoSignRequest"}}}
      responses:
        "200":
          description: The parent's co-signature.
          content: {application/json: {schema: {$ref: "#/components/schemas/Consent"}}}
        "4XX": {$ref: "#/components/responses/Refused"}
        "5XX": {$ref: "#/components/responses/Failed"}
  /healthz:
    get:
      operationId: health
      tags: [Service]
      summary: Check that the sidecar answers
      description: Every listener has this route.
      security: []
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema: {type: object, additionalProperties: false, required: [status], properties: {status: {type: string, enum: [ok]}}}
        "4XX": {$ref: "#/components/responses/Refused"}
  /metrics:
    servers:
      - {url: "http://127.0.0.1:8473", description: "The metrics listener, at `--metrics-listen`."}
    get:
      operationId: metrics
      tags: [Service]
      summary: Read the Prometheus metrics
      security: []
      responses:
        "200":
          description: The metrics.
          content: {text/plain: {schema: {type: string}}}
        "4XX": {$ref: "#/components/responses/Refused"}
  /openapi.yaml:
    get:
      operationId: describe
      tags: [Service]
      summary: Read this description
      security: []
      responses:
        "200":
          description: The description.
          content: {application/yaml: {schema: {type: object}}}
        "4XX": {$ref: "#/components/responses/Refused"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  responses:
    Refused:
      description: |
        400: the request is not valid. 401: there is no valid token. 403: the token's limits or the chain's terms forbid it, or consent is missing.
        404: a receipt id is not in this token's cache, so send the whole bundle. 408: the body arrived too slowly.
        413: the request is over a limit. 415: the `Content-Encoding` is not supported.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Failed:
      description: |
        502, 504: the parent's sidecar failed, or was too slow. 503: the key failed, or the sidecar is overloaded or has too many grants.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}

  schemas:
    Name: {type: string, minLength: 1, maxLength: 256, description: 1 to 256 bytes of UTF-8.}
    Text: {type: string, nullable: true, description: An empty string counts as absent.}
    Hash: {type: string, pattern: '^[0-9a-fA-F]{64}$', description: 32 bytes.}
    OptionalHash: {type: string, pattern: '^[0-9a-fA-F]{64}$', nullable: true, description: A SHA-256 or a receipt id.}
    Signature: {type: string, pattern: '^[0-9a-fA-F]{128}$', description: Ed25519.}
    Count: {type: integer, format: int64, minimum: 0, nullable: true}
    Lifetime: {type: integer, minimum: 1, nullable: true, description: Seconds.}
    Names: {type: array, nullable: true, items: {$ref: "#/components/schemas/Name"}}
    Output: {type: string, nullable: true, description: "Text, whose UTF-8 is signed."}
    OutputBase64: {type: string, nullable: true, description: "Any bytes, in base64."}
    OutputJSON: {description: "Any JSON value but `null`, whose RFC 8785 form is signed."}
    Payload:
      type: object
      additionalProperties: true
      description: Pass it on as JSON. Decoding it to a typed value and back may change what was signed.

    Problem:
      type: object
      description: RFC 9457. No receipt was issued.
      additionalProperties: false
      required: [title, status, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string, minLength: 1}

    Receipt:
      type: object
      additionalProperties: false
      required: [payload, signature_hex, key_id]
      properties:
        payload: {$ref: "#/components/schemas/Payload"}
        signature_hex: {$ref: "#/components/schemas/Signature"}
        key_id: {type: string, pattern: '^[0-9a-fA-F]{16}$'}
    Chain: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Receipt"}, description: From root to leaf.}
    Bundle:
      type: object
      nullable: true
      required: [chain]
      properties:
        chain: {$ref: "#/components/schemas/Chain"}
        auxiliary_chains: {type: array, nullable: true, items: {$ref: "#/components/schemas/Chain"}}
    Delegation:
      type: object
      nullable: true
      description: Pass it on as JSON. It holds the task's salt, so keep it as secret as the task.
      additionalProperties: false
      required: [bundle, draft, signature_hex, public_key_hex, output_salt, seed]
      properties:
        bundle: {$ref: "#/components/schemas/Bundle"}
        draft: {$ref: "#/components/schemas/Payload"}
        signature_hex: {$ref: "#/components/schemas/Signature"}
        public_key_hex: {$ref: "#/components/schemas/Hash"}
        output_salt: {$ref: "#/components/schemas/Hash"}
        seed: {type: string}
    Context:
      type: object
      nullable: true
      additionalProperties: false
      properties:
        request_id: {$ref: "#/components/schemas/Text"}
        trace_id: {$ref: "#/components/schemas/Text"}
        tenant_id: {$ref: "#/components/schemas/Text"}
        actor_id: {$ref: "#/components/schemas/Text"}
    Terms:
      type: object
      nullable: true
      description: |
        What every receipt below must keep to, with whatever those join. An empty list allows nothing.
        In a delegation, the parent is added to `allowed_deployers`, and hops count from the child.
      additionalProperties: false
      properties:
        allowed_deployers: {$ref: "#/components/schemas/Names"}
        allowed_tools: {$ref: "#/components/schemas/Names"}
        max_hops: {$ref: "#/components/schemas/Count"}

    SignRequest:
      type: object
      description: |
        It has exactly one of the four output members, though a `tool_call` needs none.
        With `delegation`, they give the task, and only `system_id`, `context` and `bundle` may go with them.
      additionalProperties: false
      properties:
        system_id: {$ref: "#/components/schemas/Text"}
        output: {$ref: "#/components/schemas/Output"}
        output_base64: {$ref: "#/components/schemas/OutputBase64"}
        output_json: {$ref: "#/components/schemas/OutputJSON"}
        output_sha256: {$ref: "#/components/schemas/OptionalHash"}
        delegation: {$ref: "#/components/schemas/Delegation"}
        parent: {$ref: "#/components/schemas/Bundle"}
        parent_receipt_id: {$ref: "#/components/schemas/OptionalHash"}
        bundle:
          type: boolean
          nullable: true
          description: Whether to answer with the bundle. If absent, true unless there is a `parent_receipt_id` or a `segment.after_receipt_id`.
        joins: {type: array, nullable: true, items: {$ref: "#/components/schemas/Bundle"}}
        join_receipt_ids: {type: array, nullable: true, items: {$ref: "#/components/schemas/Hash"}}
        answers: {type: array, nullable: true, items: {$ref: "#/components/schemas/Answer"}}
        grant: {$ref: "#/components/schemas/Text"}
        event: {$ref: "#/components/schemas/Event"}
        segment: {$ref: "#/components/schemas/Segment"}
        instance_id: {$ref: "#/components/schemas/Text"}
        design: {type: string, nullable: true, description: "`linked_list`, `merkle` or `signed_dag`."}
        schema_version: {type: string, nullable: true, description: "`v2-jcs` or `v2`."}
        binding_scope: {type: string, nullable: true, description: "`per_session`, `per_turn`, `per_tool_call` or `per_n_tokens`."}
        lifetime_seconds: {$ref: "#/components/schemas/Lifetime"}
        lifecycle: {$ref: "#/components/schemas/Lifecycle"}
        context: {$ref: "#/components/schemas/Context"}
        audience: {$ref: "#/components/schemas/Names"}
        attributes: {type: object, nullable: true, additionalProperties: true}
        max_children: {$ref: "#/components/schemas/Count"}
        terms: {$ref: "#/components/schemas/Terms"}
        certifications: {$ref: "#/components/schemas/Names"}
        incident_count: {$ref: "#/components/schemas/Count"}
        prev_turn_hash: {$ref: "#/components/schemas/OptionalHash"}
    Answer:
      type: object
      description: A child's bundle, which must close the turn that the delegation opened.
      additionalProperties: false
      required: [delegation, bundle]
      properties:
        delegation: {$ref: "#/components/schemas/Delegation"}
        bundle: {$ref: "#/components/schemas/Bundle"}
    Event:
      type: object
      nullable: true
      additionalProperties: false
      required: [type]
      properties:
        type: {type: string, enum: [input, tool_call, tool_result, output]}
        references:
          type: array
          nullable: true
          items:
            type: object
            additionalProperties: false
            required: [sha256]
            properties:
              sha256: {$ref: "#/components/schemas/Hash"}
              label: {$ref: "#/components/schemas/Text"}
        call_id: {$ref: "#/components/schemas/Text"}
        tool:
          type: object
          nullable: true
          additionalProperties: false
          required: [name, version]
          properties:
            name: {$ref: "#/components/schemas/Name"}
            version: {$ref: "#/components/schemas/Name"}
            endpoint: {$ref: "#/components/schemas/Text"}
            scope: {$ref: "#/components/schemas/Text"}
        arguments: {type: object, nullable: true, additionalProperties: true, description: "Signed as salted hashes, except for `clear_arguments`."}
        clear_arguments: {type: array, nullable: true, items: {type: string}}
        arguments_hash: {$ref: "#/components/schemas/OptionalHash"}
        policy:
          type: object
          nullable: true
          additionalProperties: false
          required: [id, version, decision]
          properties:
            id: {$ref: "#/components/schemas/Name"}
            version: {$ref: "#/components/schemas/Name"}
            decision: {type: string, enum: [allow, deny]}
            rule: {$ref: "#/components/schemas/Text"}
            consent: {$ref: "#/components/schemas/Text"}
        status: {type: integer, format: int64, nullable: true}
        latency_ms: {type: number, minimum: 0, nullable: true}
        tool_calls: {$ref: "#/components/schemas/Count"}
    Segment:
      type: object
      nullable: true
      additionalProperties: false
      properties:
        session_id: {$ref: "#/components/schemas/Text"}
        after: {$ref: "#/components/schemas/Bundle"}
        after_receipt_id: {$ref: "#/components/schemas/OptionalHash"}
        final: {type: boolean, nullable: true}
    Lifecycle:
      type: object
      nullable: true
      additionalProperties: false
      properties:
        event: {type: string, nullable: true, description: "`new`, `reload`, `branch`, `composite` or `fine_tune`."}
        branch_index: {$ref: "#/components/schemas/Count"}
        reload_count: {$ref: "#/components/schemas/Count"}
        constituents: {$ref: "#/components/schemas/Names"}
        base_system_id: {$ref: "#/components/schemas/Text"}
    SignAnswer:
      type: object
      additionalProperties: false
      required: [receipt, receipt_id]
      properties:
        bundle: {$ref: "#/components/schemas/Bundle"}
        receipt: {$ref: "#/components/schemas/Receipt"}
        receipt_id: {$ref: "#/components/schemas/Hash"}
        call_id: {$ref: "#/components/schemas/Name"}
        arguments_salt: {$ref: "#/components/schemas/Hash"}
        output_salt: {$ref: "#/components/schemas/Hash"}

    DelegationRequest:
      type: object
      description: It has `parent` or `parent_receipt_id`, and the task in exactly one of the four output members.
      additionalProperties: false
      required: [deployer, system_id]
      properties:
        parent: {$ref: "#/components/schemas/Bundle"}
        parent_receipt_id: {$ref: "#/components/schemas/OptionalHash"}
        deployer: {$ref: "#/components/schemas/Name"}
        system_id: {$ref: "#/components/schemas/Name"}
        output: {$ref: "#/components/schemas/Output"}
        output_base64: {$ref: "#/components/schemas/OutputBase64"}
        output_json: {$ref: "#/components/schemas/OutputJSON"}
        output_sha256: {$ref: "#/components/schemas/OptionalHash"}
        lifetime_seconds: {$ref: "#/components/schemas/Lifetime"}
        context: {$ref: "#/components/schemas/Context"}
        terms: {$ref: "#/components/schemas/Terms"}
    DelegationAnswer:
      type: object
      additionalProperties: false
      required: [delegation]
      properties:
        delegation: {$ref: "#/components/schemas/Delegation"}

    GrantRequest:
      type: object
      description: It has `parent` or `parent_receipt_id`.
      additionalProperties: false
      required: [deployer]
      properties:
        parent: {$ref: "#/components/schemas/Bundle"}
        parent_receipt_id: {$ref: "#/components/schemas/OptionalHash"}
        deployer: {$ref: "#/components/schemas/Name"}
        system_id: {$ref: "#/components/schemas/Text"}
        lifetime_seconds: {$ref: "#/components/schemas/Lifetime"}
        uses: {type: integer, minimum: 1, nullable: true}
    Grant:
      type: object
      additionalProperties: false
      required: [grant, expires_at, uses]
      properties:
        grant: {type: string}
        expires_at: {type: string, format: date-time}
        uses: {type: integer}
    CoSignRequest:
      type: object
      additionalProperties: false
      required: [grant, draft]
      properties:
        grant: {type: string}
        draft: {$ref: "#/components/schemas/Payload"}
    Consent:
      type: object
      additionalProperties: false
      required: [signature_hex, public_key_hex]
      properties:
        signature_hex: {$ref: "#/components/schemas/Signature"}
        public_key_hex: {$ref: "#/components/schemas/Hash"}
