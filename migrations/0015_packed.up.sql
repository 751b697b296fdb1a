-- New verdicts and deposits hold all their JSON in one value, whose format
-- internal/ledger/packing defines. Rows from before keep their columns.
ALTER TABLE verdicts
    ADD packed bytea,
    ALTER answer DROP NOT NULL,
    ALTER inputs DROP NOT NULL,
    ALTER bundle DROP NOT NULL;
ALTER TABLE verdicts ALTER packed SET STORAGE EXTERNAL, ALTER packed SET STATISTICS 0;

ALTER TABLE deposits ADD packed bytea, ALTER bundle DROP NOT NULL;
ALTER TABLE deposits ALTER packed SET STORAGE EXTERNAL, ALTER packed SET STATISTICS 0;

-- Receipts that the verdicts and deposits of one UTC day share. A part that is
-- stored already is not inserted again, so the check is what stops anyone who
-- can insert from putting other bytes in the place of a future part.
CREATE TABLE parts (
    before_id uuid  NOT NULL, -- the first id of the next day: every row that uses the part is below it
    sha256    bytea NOT NULL,
    packed    bytea NOT NULL,
    PRIMARY KEY (before_id, sha256),
    CHECK (sha256 = sha256(packed))
) WITH (toast_tuple_target = 8160);
ALTER TABLE parts ALTER packed SET STORAGE EXTERNAL, ALTER packed SET STATISTICS 0;

CREATE TRIGGER insert_only BEFORE UPDATE OR DELETE OR TRUNCATE ON parts EXECUTE FUNCTION refuse_change();

-- Deletes some parts of the days that ended by the given id and by the retention
-- floor, and of which no verdict or deposit is left. It returns how many.
CREATE FUNCTION drop_unused_parts(before uuid, at_most integer) RETURNS bigint
LANGUAGE plpgsql STRICT SECURITY DEFINER AS $$
DECLARE
    floor_ms bigint := (SELECT floor(extract(epoch FROM now() - keep_for) * 1000) FROM retention_floor);
    dropped  bigint;
BEGIN
    IF NOT has_table_privilege(session_user, 'parts', 'INSERT') THEN
        RAISE EXCEPTION 'this role may not drop from parts' USING ERRCODE = 'insufficient_privilege';
    END IF;
    IF floor_ms IS NULL OR floor_ms < 0 THEN
        RETURN 0;
    END IF;
    before := least(before, rpad(lpad(to_hex(floor_ms), 12, '0'), 32, '0')::uuid,
        (SELECT id FROM verdicts ORDER BY id LIMIT 1), (SELECT id FROM deposits ORDER BY id LIMIT 1));
    PERFORM set_config('verifierd.dropping', 'parts', true);
    DELETE FROM parts WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM parts WHERE before_id <= before ORDER BY before_id LIMIT at_most FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS dropped = ROW_COUNT;
    PERFORM set_config('verifierd.dropping', '', true);
    RETURN dropped;
END $$;

-- Otherwise a caller's temporary table could stand in for the floor.
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION drop_unused_parts SET search_path = %I, pg_temp', current_schema());
END $$;
