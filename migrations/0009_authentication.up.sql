-- Replicas authenticate these rows with a key that the database never holds.
-- Rows from before this migration have no MAC. The first replica that starts
-- afterwards vouches for them with an authentication_began event.
ALTER TABLE registry_events ADD mac bytea;
ALTER TABLE log_queue ADD mac bytea;
ALTER TABLE log_batches ADD mac bytea;
ALTER TABLE verdicts ADD mac bytea;
ALTER TABLE verdicts ALTER mac SET STATISTICS 0;

-- Nothing can vouch for the sessions that exist, so everyone signs in again.
DELETE FROM console_sessions;
ALTER TABLE console_sessions ADD mac bytea NOT NULL;

-- A forged event must not take the version that the next real one needs, so a
-- version may have several rows. Only one of them can be from before the upgrade.
ALTER TABLE registry_events DROP CONSTRAINT registry_events_pkey, ADD PRIMARY KEY (version, id);
CREATE UNIQUE INDEX registry_events_before_authentication ON registry_events (version) WHERE mac IS NULL;

-- The queue positions that a batch was made from. They let the sequencer
-- recognise a copy of a queue row that it has already taken.
ALTER TABLE log_batches ADD min_position bigint, ADD max_position bigint;
CREATE INDEX ON log_batches (max_position, min_position);

-- This stops replicas of an older release, whose rows would be taken for forged.
-- It is a trigger and not a constraint, so that dumps and logical replication
-- can still copy the older rows.
CREATE FUNCTION require_mac() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE EXCEPTION 'a new row of % needs a MAC: this replica is older than the schema, so replace it', TG_TABLE_NAME
        USING ERRCODE = 'insufficient_privilege';
END $$;

DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY '{registry_events,log_queue,log_batches,verdicts}'::text[] LOOP
        EXECUTE format('CREATE TRIGGER require_mac BEFORE INSERT ON %I FOR EACH ROW WHEN (NEW.mac IS NULL) EXECUTE FUNCTION require_mac()', name);
    END LOOP;
END $$;

-- A batch can only be added at the end of the tree, where the sequencer checks its MAC.
CREATE FUNCTION require_next_batch() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    size bigint;
BEGIN
    EXECUTE format('SELECT first_leaf + leaf_count FROM %I.log_batches ORDER BY first_leaf DESC LIMIT 1', TG_TABLE_SCHEMA) INTO size;
    IF NEW.first_leaf <> coalesce(size, 0) OR NEW.leaf_count < 1 THEN
        RAISE EXCEPTION 'a new batch must add leaves at the end of the log' USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER require_next_batch BEFORE INSERT ON log_batches FOR EACH ROW EXECUTE FUNCTION require_next_batch();
