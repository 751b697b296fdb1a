deployer: acme
system: buyer
key: acme.key
verifier:
  url: http://127.0.0.1:8080

inbound:
  listen: 127.0.0.1:8480
  agent:
    url: http://127.0.0.1:9000
  # acme's own people give the orders, so a message needs no delegation here.
  entry_point: true
  verifier_token_file: buyer-tasks.token
  deposit: true

outbound:
  listen: 127.0.0.1:8481
  verifier_token_file: buyer-answers.token
  a2a:
    supplier:
      url: http://127.0.0.1:8490
      deployer: globex
      system: supplier
      lifetime: 10m
  http:
    payments:
      url: http://127.0.0.1:8090
      audience: [payments]
      allow: [POST /payments]
