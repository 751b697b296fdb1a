-- A transaction that a replica answers for leaves a mark, and its later ones
-- look for it. All but the newest of a lane are soon deleted. One row that was
-- updated instead would be slow to find while a dump holds vacuum back.
CREATE TABLE commit_marks (
    lane uuid   NOT NULL,
    step bigint NOT NULL,
    PRIMARY KEY (lane, step)
) WITH (vacuum_truncate = off);

-- A row stops every replica for as long as the log has that key, which only
-- `verifierd restored` changes.
CREATE TABLE commit_losses (
    log_key  text        PRIMARY KEY,
    cause    text        NOT NULL,
    found_at timestamptz NOT NULL DEFAULT now()
);
CREATE TRIGGER insert_only BEFORE UPDATE OR DELETE OR TRUNCATE ON commit_losses EXECUTE FUNCTION refuse_change();

-- Loading a dump gives objects new OIDs, while standbys and pg_upgrade keep them.
-- Two cannot match by chance: the marker is made after the table here, and before it in a dump.
CREATE SEQUENCE home_marker;
ALTER TABLE replay_bounds ADD home oid[];
UPDATE replay_bounds SET home = ARRAY['home_marker'::regclass::oid, tableoid];
