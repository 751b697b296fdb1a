deployer: globex
system: supplier
key: globex.key
verifier:
  url: http://127.0.0.1:8081

inbound:
  listen: 127.0.0.1:8490
  agent:
    url: http://127.0.0.1:9001
  verifier_token_file: supplier-tasks.token
  expect:
    parent_deployer: acme
  deposit: true

outbound:
  listen: 127.0.0.1:8491
  mcp:
    catalogue:
      url: http://127.0.0.1:9002/mcp
      allow: [price]
