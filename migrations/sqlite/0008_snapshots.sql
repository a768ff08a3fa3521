-- Snapshots and recalls.

-- A snapshot is a channel that obeys the rules and the grants of this room.
ALTER TABLE channels ADD COLUMN room INTEGER;

CREATE TABLE snapshots (
    channel   INTEGER NOT NULL PRIMARY KEY,
    room      INTEGER NOT NULL,
    public_id BLOB NOT NULL UNIQUE,
    as_of     INTEGER NOT NULL, -- the room's last message that it takes in
    state     TEXT NOT NULL,
    created   INTEGER NOT NULL,
    committed INTEGER,
    number    INTEGER,          -- rises with each commit
    used      INTEGER NOT NULL  -- the running time at which it was last added to, chosen or replaced
) STRICT;
CREATE INDEX snapshots_by_room ON snapshots (room, state);

-- The cursor of a first load reads a snapshot for `parent`, whose target, options, state and health it goes by.
ALTER TABLE cursors ADD COLUMN parent INTEGER;
ALTER TABLE cursors ADD COLUMN is_loaded INTEGER NOT NULL DEFAULT 0;
CREATE UNIQUE INDEX cursors_by_parent ON cursors (parent) WHERE parent IS NOT NULL;

-- The withdrawn messages that a cursor's owner has yet to be told of. A row outlasts the message's retention.
CREATE TABLE recalls (
    cursor   INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    message  BLOB NOT NULL,
    made     INTEGER NOT NULL, -- by the running time
    run      BLOB,             -- null while it is a dead letter
    served   INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (cursor, sequence)
) STRICT;

-- The recalls of subscriptions that a restore took away. Each waits until its owner subscribes again.
CREATE TABLE unclaimed_recalls (
    channel INTEGER NOT NULL,
    owner   TEXT NOT NULL,
    target  TEXT NOT NULL,
    message BLOB NOT NULL,
    PRIMARY KEY (channel, owner, target, message)
) STRICT, WITHOUT ROWID;

-- Whether the erased message can still be withdrawn, so that those who have it get a recall.
ALTER TABLE erasures ADD COLUMN can_be_withdrawn INTEGER NOT NULL DEFAULT 0;
