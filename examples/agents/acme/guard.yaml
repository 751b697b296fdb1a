routes:
  - method: POST
    path: /payments
    expect:
      event: tool_call
      deployer: acme
      system_id: buyer
      allowed_deployers: [acme, globex]
      max_age_seconds: 60
