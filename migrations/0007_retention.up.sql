-- Only the owner sets this. While it is null, no evidence can be dropped.
CREATE TABLE retention_floor (
    only_row boolean  PRIMARY KEY DEFAULT true CHECK (only_row),
    keep_for interval CHECK (keep_for >= '24 hours')
);
INSERT INTO retention_floor DEFAULT VALUES;

-- The drops that were announced in the log.
CREATE TABLE retention_notices (
    announced_at timestamptz PRIMARY KEY DEFAULT now(),
    drop_before  timestamptz NOT NULL
);

-- When the content was last supplied.
ALTER TABLE contents ADD kept_at timestamptz NOT NULL DEFAULT now();
CREATE INDEX ON contents (kept_at);

-- The one way past the insert_only triggers. It deletes the next rows between
-- two ids, and returns the last of them, or null if there are none.
CREATE FUNCTION drop_evidence(evidence text, after uuid, before uuid, at_most integer) RETURNS uuid
LANGUAGE plpgsql STRICT SECURITY DEFINER AS $$
DECLARE
    before_ms bigint := ('x' || left(replace(before::text, '-', ''), 12))::bit(48)::bigint;
    floor_ms  numeric := (SELECT extract(epoch FROM now() - keep_for) * 1000 FROM retention_floor);
    last      uuid;
BEGIN
    -- The caller is checked here, since a restore may leave out who may execute what.
    IF evidence NOT IN ('verdicts', 'deposits') OR NOT has_table_privilege(session_user, evidence, 'INSERT') THEN
        RAISE EXCEPTION 'this role may not drop from %', evidence USING ERRCODE = 'insufficient_privilege';
    END IF;
    IF floor_ms IS NULL OR before_ms >= floor_ms THEN
        RAISE EXCEPTION 'the owner of the database does not let evidence this recent be dropped' USING ERRCODE = 'insufficient_privilege';
    END IF;
    PERFORM set_config('verifierd.dropping', evidence, true);
    EXECUTE format('WITH gone AS (DELETE FROM %1$I WHERE id = ANY (ARRAY(
            SELECT id FROM %1$I WHERE id > $1 AND id < $2 ORDER BY id LIMIT $3 FOR UPDATE SKIP LOCKED)) RETURNING id)
        SELECT id FROM gone ORDER BY id DESC LIMIT 1', evidence) INTO last USING after, before, at_most;
    PERFORM set_config('verifierd.dropping', '', true);
    RETURN last;
END $$;

-- Otherwise a caller's temporary table could stand in for the floor.
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION drop_evidence SET search_path = %I, pg_temp', current_schema());
END $$;
