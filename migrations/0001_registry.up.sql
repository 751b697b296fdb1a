-- The registry is its own history: each row holds the whole new state of one
-- key, deployer or token. The newest row's id is the epoch. It is random, so
-- unlike the version it cannot come round again after a restore.
CREATE TABLE registry_events (
    version bigint PRIMARY KEY CHECK (version > 0),
    id      uuid   NOT NULL,
    event   bytea  NOT NULL -- JSON, kept byte for byte because the log commits to it
);

-- Always empty. Writing to it makes a commit wait for the synchronous standby.
CREATE TABLE commit_barriers ();
