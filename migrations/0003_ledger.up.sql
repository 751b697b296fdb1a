-- JSON is kept as bytea: jsonb would reorder members, rewrite numbers and refuse \u0000.
CREATE TABLE verdicts (
    id       uuid  PRIMARY KEY, -- UUIDv7 that holds decided_at to the microsecond
    consumer text  NOT NULL,
    answer   bytea NOT NULL,    -- the verdict as it was sent
    inputs   bytea NOT NULL,    -- what the predicate read, besides the receipts
    bundle   bytea NOT NULL     -- the receipts as they were presented, packed by the ledger
) WITH (toast_tuple_target = 8160);

ALTER TABLE verdicts
    ALTER answer SET STORAGE MAIN,
    ALTER inputs SET STORAGE MAIN,
    ALTER bundle SET STORAGE EXTERNAL;

-- Rows are only ever found by id, so sampling and sorting the rest would be waste.
ALTER TABLE verdicts
    ALTER id SET STATISTICS 5,
    ALTER consumer SET STATISTICS 0,
    ALTER answer SET STATISTICS 0,
    ALTER inputs SET STATISTICS 0,
    ALTER bundle SET STATISTICS 0;

-- The default compression is several times slower, but not every build has lz4.
DO $$ BEGIN
    ALTER TABLE verdicts
        ALTER answer SET COMPRESSION lz4,
        ALTER inputs SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

CREATE TABLE deposits (
    id        uuid  PRIMARY KEY, -- UUIDv7 that holds deposited_at
    depositor text  NOT NULL,
    leaf      bytea NOT NULL,    -- the id of its last receipt
    parent    bytea,             -- the id that its first receipt names, if that is no root
    bundle    bytea NOT NULL
);

-- History follows links that were deposited one by one through this, all in one query.
CREATE INDEX ON deposits (leaf, id);

-- Outputs that a caller asked us to keep. Erasing one leaves the evidence whole.
CREATE TABLE contents (
    receipt_id bytea NOT NULL,
    owner      text  NOT NULL,
    content    bytea NOT NULL,
    PRIMARY KEY (receipt_id, owner)
);
