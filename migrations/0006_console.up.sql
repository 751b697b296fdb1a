-- Who is signed in to the console. Only a digest of each cookie's secret is kept.
CREATE TABLE console_sessions (
    token_id      uuid        NOT NULL,
    secret_sha256 bytea       NOT NULL,
    expires_at    timestamptz NOT NULL,
    PRIMARY KEY (token_id, secret_sha256)
);
CREATE INDEX ON console_sessions (expires_at);
