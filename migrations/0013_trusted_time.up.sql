-- A published table needs a replica identity before a row can be deleted from it.
ALTER TABLE commit_barriers REPLICA IDENTITY FULL;

-- The latest time that a replica trusted. A replica that starts goes on from
-- here, so that a clock which is wrong at boot prunes nothing and drops nothing.
CREATE TABLE trusted_time (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    reached  timestamptz -- null until a replica's clock first agrees with the database's
);
INSERT INTO trusted_time DEFAULT VALUES;
