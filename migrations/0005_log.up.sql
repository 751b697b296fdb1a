-- The log's public key, as a note verifier key. Its name is the log's origin.
-- Each restore from a backup adds a name, and the last one counts.
CREATE TABLE log_identity (
    restores     integer PRIMARY KEY DEFAULT 0,
    verifier_key text    NOT NULL
);

-- Leaves that are committed but not yet in the tree: one row for a transaction.
-- They enter it by position. The index is on xid, which lets the sequencer
-- skip the dead rows that a vacuum has yet to remove, and miss no late commit.
CREATE TABLE log_queue (
    xid      xid8   NOT NULL DEFAULT pg_current_xact_id(),
    position bigint GENERATED ALWAYS AS IDENTITY,
    leaves   bytea  NOT NULL, -- each ends with a zero byte
    PRIMARY KEY (xid, position)
) WITH (toast_tuple_target = 8160, vacuum_truncate = off, toast.vacuum_truncate = off);

-- The tree, in runs of leaves. Hashes are laid out as in Go's sumdb/tlog.
CREATE TABLE log_batches (
    first_leaf bigint  PRIMARY KEY,
    leaf_count integer NOT NULL,
    first_hash bigint  NOT NULL,
    min_id     uuid,             -- of the verdicts among the leaves
    max_id     uuid,
    leaves     bytea   NOT NULL,
    hashes     bytea   NOT NULL
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON log_batches (max_id, min_id);

-- Digests do not compress, and a proof reads a slice.
ALTER TABLE log_queue ALTER leaves SET STORAGE EXTERNAL;
ALTER TABLE log_batches ALTER leaves SET STORAGE EXTERNAL, ALTER hashes SET STORAGE EXTERNAL;

CREATE TABLE log_checkpoints (
    size     bigint  NOT NULL,
    note     text    NOT NULL,
    restores integer NOT NULL DEFAULT 0, -- set on the first under a new name, whose size may be taken
    PRIMARY KEY (size, restores)
);

-- These stop accidents and cost an insert nothing. An owner can lift them, which is what the audit is for.
CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF TG_OP = 'DELETE' AND current_setting('verifierd.dropping', true) = TG_TABLE_NAME THEN
        RETURN NULL; -- see drop_evidence
    END IF;
    RAISE EXCEPTION '% is insert-only: it holds evidence', TG_TABLE_NAME USING ERRCODE = 'insufficient_privilege';
END $$;

DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY '{verdicts,deposits,registry_events,log_identity,log_batches,log_checkpoints}'::text[] LOOP
        EXECUTE format('CREATE TRIGGER insert_only BEFORE UPDATE OR DELETE OR TRUNCATE ON %I EXECUTE FUNCTION refuse_change()', name);
    END LOOP;
END $$;
