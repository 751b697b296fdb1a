# PostgreSQL and two replicas, on 127.0.0.1:8081 and :8082. See docs/containers.md.
name: verifierd

x-replica: &replica
  build: .
  environment:
    VERIFIERD_DATABASE_URL: postgres://verifierd@postgres/verifierd?sslmode=disable
    # Apart from the URL, where some characters would need escaping.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env, for example from openssl rand -hex 32}
    VERIFIERD_ADMIN_TOKEN: ${VERIFIERD_ADMIN_TOKEN:?set it in .env, for example from openssl rand -hex 32}
    # The first replica to start makes it.
    VERIFIERD_LOG_KEY_FILE: /keys/log-key
  depends_on:
    postgres:
      condition: service_healthy
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  restart: unless-stopped
  # Longer than a replica takes to drain.
  stop_grace_period: 30s

services:
  postgres:
    image: docker.io/library/postgres:17-alpine
    environment:
      POSTGRES_USER: verifierd
      POSTGRES_PASSWORD: *password
    healthcheck:
      # Over TCP, which the image's first, temporary server does not offer.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=verifierd]
      interval: 2s
      start_period: 1m
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    restart: unless-stopped
    stop_grace_period: 1m

  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["keys:/keys", "replica-1:/data"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8082:8080"]
    volumes: ["keys:/keys", "replica-2:/data"]

volumes:
  postgres:
  keys:
  replica-1:
  replica-2:
