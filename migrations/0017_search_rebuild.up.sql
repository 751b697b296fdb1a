-- A rebuild replaces the segments one range of ids at a time, from the newest. In a segment that
-- it is replacing, the documents from this id on no longer count.
ALTER TABLE search_segments ADD superseded_from uuid;

-- Has a row while a rebuild is under way.
CREATE TABLE search_rebuild (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    -- The rows below this id remain to be indexed again. It is zero until the first step.
    before_id uuid    NOT NULL DEFAULT '00000000-0000-0000-0000-000000000000',
    -- Those rows cannot yet be found by the deployer that failed.
    upgrading boolean NOT NULL DEFAULT false
);

INSERT INTO search_rebuild (upgrading) SELECT true WHERE EXISTS (SELECT FROM verdicts);
