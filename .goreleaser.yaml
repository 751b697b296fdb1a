version: 2
project_name: verifierd

builds:
  - &program
    id: verifierd
    binary: verifierd
    main: ./cmd/verifierd
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    # These make the build reproducible from the commit and the Go version.
    flags: [-trimpath]
    mod_timestamp: "{{ .CommitTimestamp }}"
    ldflags: ["-s -w -X github.com/verifierd/verifierd/internal/cli/version.override={{ .Version }}"]
  - <<: *program
    id: attest
    binary: attest
    main: ./cmd/attest

# Each program has its own archive, since a verifier's machine should not hold the signer.
archives:
  - &archive
    id: verifierd
    ids: [verifierd]
    name_template: "{{ .Binary }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [README.md, CHANGELOG.md, SECURITY.md, docs/*]
  - <<: *archive
    id: attest
    ids: [attest]

checksum:
  name_template: checksums.txt

# CHANGELOG.md is written by hand, and a person publishes each release.
changelog:
  disable: true
release:
  draft: true
