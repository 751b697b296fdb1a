-- The console's forms that have been sent, so that a repeated one acts only once.
-- The key is a digest of the session and the form, and the outcome is encrypted.
CREATE TABLE console_forms (
    key        bytea       PRIMARY KEY,
    outcome    bytea,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON console_forms (expires_at);
