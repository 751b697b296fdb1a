-- The documents of one commit group, until the indexer puts them in a segment.
-- Rows live for moments, so they are not compressed. Truncating would lock out commits.
CREATE TABLE search_queue (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    documents bytea  NOT NULL
) WITH (toast_tuple_target = 8160, vacuum_truncate = false);

ALTER TABLE search_queue ALTER documents SET STORAGE EXTERNAL;

-- A segment never changes: it is written, and later merged into another or dropped.
CREATE TABLE search_segments (
    id          bigint  GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    level       integer NOT NULL, -- how many merges made it
    documents   integer NOT NULL,
    terms       bigint  NOT NULL, -- distinct ones
    size        bigint  NOT NULL, -- bytes that its documents took in the queue
    bucket_bits integer NOT NULL, -- how many leading bits of a term choose its page
    first_id    uuid    NOT NULL,
    last_id     uuid    NOT NULL
);

CREATE TABLE search_pages (
    key  bigint PRIMARY KEY, -- segment, section and page number
    data bytea  NOT NULL
);

ALTER TABLE search_pages ALTER data SET STORAGE MAIN;

DO $$ BEGIN
    ALTER TABLE search_pages ALTER data SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

-- How many verdicts the segments hold.
CREATE TABLE search_counts (
    minute   timestamptz NOT NULL,
    reason   text        NOT NULL, -- empty for accepts
    verdicts bigint      NOT NULL,
    PRIMARY KEY (minute, reason)
);
