openapi: 3.0.3
info: {title: verifierd, version: "1"}
paths: {}
