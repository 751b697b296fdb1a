-- A floor that the owner chose with `verifierd migrate --retention` is explicit,
-- and no replica lowers it. That includes a null one, which is a hold.
ALTER TABLE retention_floor ADD explicit boolean NOT NULL DEFAULT false;

-- Nothing recorded who set an existing floor, so it counts as explicit unless it
-- was certainly never set: its row is still the one that the table's own
-- transaction inserted. Loading a dump also makes both in one transaction, so
-- that proves nothing in a copy.
UPDATE retention_floor SET explicit = keep_for IS NOT NULL
    OR NOT xmin = (SELECT xmin FROM pg_type WHERE typrelid = 'retention_floor'::regclass)
    OR EXISTS (SELECT FROM log_identity WHERE restores > 0)
    OR EXISTS (SELECT FROM replay_bounds WHERE home IS DISTINCT FROM ARRAY['home_marker'::regclass::oid, tableoid]);
