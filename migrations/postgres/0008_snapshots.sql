-- The same as for SQLite, where it is explained.

ALTER TABLE channels ADD COLUMN room BIGINT;

CREATE TABLE snapshots (
    channel   BIGINT NOT NULL PRIMARY KEY,
    room      BIGINT NOT NULL,
    public_id BYTEA NOT NULL UNIQUE,
    as_of     BIGINT NOT NULL,
    state     TEXT COLLATE "C" NOT NULL,
    created   BIGINT NOT NULL,
    committed BIGINT,
    number    BIGINT,
    used      BIGINT NOT NULL
);
CREATE INDEX snapshots_by_room ON snapshots (room, state);

ALTER TABLE cursors ADD COLUMN parent BIGINT;
ALTER TABLE cursors ADD COLUMN is_loaded BIGINT NOT NULL DEFAULT 0;
CREATE UNIQUE INDEX cursors_by_parent ON cursors (parent) WHERE parent IS NOT NULL;

CREATE TABLE recalls (
    cursor   BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    message  BYTEA NOT NULL,
    made     BIGINT NOT NULL,
    run      BYTEA,
    served   BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (cursor, sequence)
);

CREATE TABLE unclaimed_recalls (
    channel BIGINT NOT NULL,
    owner   TEXT COLLATE "C" NOT NULL,
    target  TEXT COLLATE "C" NOT NULL,
    message BYTEA NOT NULL,
    PRIMARY KEY (channel, owner, target, message)
);

ALTER TABLE erasures ADD COLUMN can_be_withdrawn BIGINT NOT NULL DEFAULT 0;
