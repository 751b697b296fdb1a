-- The webhooks themselves are registry events. These tables hold only the progress of sending.

-- How far the registry's events have been turned into a webhook's deliveries: all
-- before next_version, and of that one's recall, the verdicts from recalled_to on.
-- A webhook has one row for its recalls, and one for its other events.
CREATE TABLE webhook_cursors (
    webhook_id   uuid    NOT NULL,
    for_recalls  boolean NOT NULL,
    next_version bigint  NOT NULL,
    recalled_to  uuid    NOT NULL, -- all zeros before the first page
    PRIMARY KEY (webhook_id, for_recalls)
);

-- The MAC covers the two ids, the type and the body. A row without a valid one is never signed.
CREATE TABLE webhook_deliveries (
    id         uuid        PRIMARY KEY,
    webhook_id uuid        NOT NULL,
    type       text        NOT NULL,
    body       bytea       NOT NULL,
    mac        bytea       NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    state      text        NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    attempts   integer     NOT NULL DEFAULT 0,
    -- While pending, when the next attempt is due. Afterwards, when the last one ended.
    due_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    last_error text        NOT NULL DEFAULT ''
);
CREATE INDEX ON webhook_deliveries (webhook_id, created_at, id);
CREATE INDEX ON webhook_deliveries (webhook_id, due_at) WHERE state = 'pending';
CREATE INDEX ON webhook_deliveries (due_at);
