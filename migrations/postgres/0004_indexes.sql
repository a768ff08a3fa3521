-- The same as for SQLite, where it is explained.

CREATE TABLE secrets (
    name  TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    bytes BYTEA NOT NULL
);

CREATE TABLE expired_messages (
    message    BYTEA NOT NULL PRIMARY KEY,
    channel    BIGINT NOT NULL,
    sequence   BIGINT NOT NULL,
    published  BIGINT NOT NULL,
    publisher  TEXT COLLATE "C" NOT NULL,
    event_type TEXT COLLATE "C",
    size       BIGINT NOT NULL,
    withdrawn  BIGINT NOT NULL
);

CREATE TABLE message_keys (
    message BYTEA NOT NULL,
    hmac    BYTEA NOT NULL,
    PRIMARY KEY (message, hmac)
);
CREATE INDEX message_keys_by_hmac ON message_keys (hmac);

CREATE TABLE derivations (
    source  BYTEA NOT NULL,
    derived BYTEA NOT NULL,
    PRIMARY KEY (source, derived)
);
CREATE INDEX derivations_by_derived ON derivations (derived);

CREATE TABLE erasures (
    message     BYTEA NOT NULL PRIMARY KEY,
    number      BIGINT NOT NULL UNIQUE,
    channel     BIGINT NOT NULL,
    sequence    BIGINT NOT NULL,
    is_finished BIGINT NOT NULL
);
CREATE INDEX erasures_by_sequence ON erasures (channel, sequence);
CREATE INDEX erasures_unfinished ON erasures (number) WHERE is_finished = 0;

CREATE TABLE archives (
    first_seal     BIGINT NOT NULL PRIMARY KEY,
    last_seal      BIGINT NOT NULL,
    since          BIGINT NOT NULL,
    until          BIGINT NOT NULL,
    erased_through BIGINT NOT NULL
);

CREATE TABLE archived_ranges (
    channel    BIGINT NOT NULL,
    first_seal BIGINT NOT NULL,
    first      BIGINT NOT NULL,
    last       BIGINT NOT NULL,
    PRIMARY KEY (channel, first_seal)
);

CREATE INDEX records_of_wide_ranges ON records (channel, last, first) WHERE last - first > 2048;

ALTER TABLE copies ADD COLUMN place BIGINT NOT NULL DEFAULT 0;

CREATE TABLE served (
    cursor     BIGINT NOT NULL PRIMARY KEY,
    run        BYTEA NOT NULL,
    spans_json TEXT COLLATE "C" NOT NULL
);

CREATE TABLE revoked_backlogs (
    cursor   BIGINT NOT NULL PRIMARY KEY,
    alarm    BIGINT NOT NULL,
    state    TEXT COLLATE "C" NOT NULL,
    floor    BIGINT NOT NULL,
    position BIGINT NOT NULL,
    resumed  BIGINT,
    expired  BIGINT NOT NULL
);
INSERT INTO revoked_backlogs
SELECT c.id, 0, 'active', c.floor, c.position, NULL, CASE WHEN h.tail > c.position THEN h.tail - c.position ELSE 0 END
FROM cursors c JOIN channels h ON h.id = c.channel WHERE c.state = 'revoked' AND c.target NOT LIKE 'bridge:%';

CREATE TABLE revoked_dead_letters (
    cursor BIGINT NOT NULL,
    first  BIGINT NOT NULL,
    last   BIGINT NOT NULL,
    count  BIGINT NOT NULL,
    state  TEXT COLLATE "C" NOT NULL,
    reason TEXT COLLATE "C" NOT NULL,
    at     BIGINT NOT NULL,
    run    BYTEA,
    PRIMARY KEY (cursor, first)
);

CREATE TABLE clock (
    id      BIGINT NOT NULL PRIMARY KEY,
    running BIGINT NOT NULL,
    trusted BIGINT NOT NULL
);

ALTER TABLE messages ADD COLUMN stored BIGINT;

CREATE TABLE restores (
    node         BIGINT NOT NULL PRIMARY KEY,
    replaced     TEXT COLLATE "C",
    brought_json TEXT COLLATE "C",
    is_released  BIGINT NOT NULL
);

CREATE TABLE unindexed (
    name    TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    message BYTEA
);
INSERT INTO unindexed (name) SELECT DISTINCT 'messages' FROM channels;
INSERT INTO unindexed (name) SELECT DISTINCT 'records' FROM channels;
INSERT INTO unindexed (name) SELECT DISTINCT 'bridges' FROM channels;
