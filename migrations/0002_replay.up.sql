-- Facts that are written once: nonce bindings, consumed leaves, idempotency
-- keys and counted children. A key is 16 bytes of a SHA-256; uuid is merely
-- PostgreSQL's cheapest type of that size. There is no index on expires_at,
-- which every accept would pay for: pruning sweeps the table by page.
-- Vacuum makes the space reusable; to truncate it would lock out commits.
CREATE TABLE replay_claims (
    key        uuid        PRIMARY KEY,
    expires_at timestamptz NOT NULL,
    value      bytea       NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);

-- Statistics on random bytes tell the planner nothing, and gathering them is not free.
ALTER TABLE replay_claims
    ALTER key SET STATISTICS 1,
    ALTER expires_at SET STATISTICS 1,
    ALTER value SET STATISTICS 0;

-- State that moves: a parent's count of children, a consumer's place in a stream.
CREATE TABLE replay_positions (
    key        uuid        PRIMARY KEY,
    expires_at timestamptz NOT NULL,
    value      bytea       NOT NULL
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);

CREATE TABLE replay_bounds (
    only_row      boolean     PRIMARY KEY DEFAULT true CHECK (only_row),
    pruned_before timestamptz NOT NULL, -- the floor: state that expired earlier may be gone
    restored_at   timestamptz           -- the fence: accepts before it may have been lost
);
INSERT INTO replay_bounds (pruned_before) VALUES ('epoch');

-- Where pruning has got to in each table, and which replica is at it.
CREATE TABLE replay_sweeps (
    name     text        PRIMARY KEY,
    page     bigint      NOT NULL DEFAULT 0,
    sweeper  uuid,
    swept_at timestamptz NOT NULL DEFAULT 'epoch'
);
INSERT INTO replay_sweeps (name) VALUES ('replay_claims'), ('replay_positions');
