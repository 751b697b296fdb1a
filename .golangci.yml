version: "2"

run:
  build-tags: [browser, chaos, external, fixture, image]

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - unconvert
  exclusions:
    presets:
      - std-error-handling
  settings:
    staticcheck:
      # The defaults, less the rule that would lowercase "PostgreSQL" in an
      # error and the suggestions that are a matter of taste.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1016, -ST1020, -ST1021, -ST1022, -QF*]
      dot-import-whitelist: [github.com/verifierd/verifierd/internal/testkit/issuertest]
    depguard:
      rules:
        verify-is-pure:
          files: ["**/internal/verify/**", "!$test"]
          deny:
            - { pkg: context, desc: &pure "the predicate does no I/O; pass it what it needs" }
            - { pkg: os, desc: *pure }
            - { pkg: net/http, desc: *pure }
            - { pkg: net$, desc: *pure }
            - { pkg: database/sql, desc: *pure }
            - { pkg: github.com/jackc, desc: *pure }
            - { pkg: github.com/verifierd/verifierd/internal/postgres, desc: *pure }
            - { pkg: github.com/verifierd/verifierd/internal/registry, desc: *pure }
            - { pkg: github.com/verifierd/verifierd/internal/replaystore, desc: *pure }
            - { pkg: github.com/verifierd/verifierd/internal/ledger, desc: *pure }
        stores-stand-alone:
          files: ["**/internal/registry/**", "**/internal/replaystore/**", "**/internal/ledger/**", "!**/internal/ledger/search/**", "!$test"]
          deny:
            - { pkg: github.com/verifierd/verifierd/internal/registry$, desc: &alone "only the service joins the stores" }
            - { pkg: github.com/verifierd/verifierd/internal/replaystore$, desc: *alone }
            - { pkg: github.com/verifierd/verifierd/internal/ledger$, desc: *alone }
        core-knows-no-http:
          files:
            - "**/internal/registry/**"
            - "**/internal/replaystore/**"
            - "**/internal/ledger/**"
            - "**/internal/translog/**"
            - "**/internal/investigate/**"
            - "**/internal/service/**"
            - "**/internal/audit/**"
            - "!$test"
          deny:
            - { pkg: net/http, desc: &core "return an errkind; only the server knows of HTTP" }
            - { pkg: github.com/verifierd/verifierd/internal/server, desc: *core }
        verifier-cannot-mint:
          files:
            - "**/cmd/verifierd/**"
            - "**/internal/**"
            - "**/receipt/**"
            - "**/api/**"
            - "**/client/**"
            - "!$test"
            # The signer's own code, the programs that drive both, and test helpers.
            - "!**/attest/**"
            - "!**/internal/cli/attestcli/**"
            - "!**/internal/signer/**"
            - "!**/bench/**"
            - "!**/examples/**"
            - "!**/internal/testkit/**"
          deny:
            - { pkg: github.com/verifierd/verifierd/attest, desc: &mint "verifierd must not link the signer" }
            - { pkg: github.com/verifierd/verifierd/internal/cli/attestcli, desc: *mint }
            - { pkg: github.com/verifierd/verifierd/internal/signer, desc: *mint }

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
