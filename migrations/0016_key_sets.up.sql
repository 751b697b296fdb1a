-- Which key sets are followed, and every key that comes from one, are registry events.
-- This table holds only the progress of polling, and nothing in it is trusted.
CREATE TABLE key_sets (
    deployer  text        PRIMARY KEY,
    polled_at timestamptz NOT NULL, -- when a replica last took its turn
    status    bytea                 -- JSON, for admins to read; NULL until a fetch has ended
);
