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

-- A dead letter's reason is now a code in JSON. What is not JSON is shown as it is.
UPDATE exceptions SET reason = CASE
    WHEN reason LIKE 'the subscriber answered ___%' THEN '{"code":"answered","status":' || substr(reason, 25, 3) || '}'
    WHEN reason LIKE 'passed the room''s retention%' THEN '{"code":"expired"}'
    WHEN reason = 'its deadline passed before it was delivered' THEN '{"code":"deadline_passed"}'
    WHEN reason = 'skipped by the subscriber' THEN '{"code":"skipped_by_subscriber"}'
    WHEN reason = 'skipped by the operator' THEN '{"code":"skipped_by_operator"}'
    WHEN reason = 'the subscriber refused it on a stream' THEN '{"code":"refused_on_stream"}'
    WHEN reason = 'the stored message is damaged, and was not sent' THEN '{"code":"damaged"}'
    -- These quote a call's path, out of the reach of erasure.
    WHEN reason LIKE '_erver.%: Illegal character in %' OR reason LIKE '_erver.%: Malformed escape pair%'
        THEN '{"code":"fault","cause":"invalid_call"}'
    ELSE reason
END;
UPDATE cursors SET health_json = jsonb_set(health_json::jsonb, '{last_error}', jsonb_build_object(
    'code', 'answered', 'status', substr(health_json::jsonb ->> 'last_error', 25, 3)::integer))::text
WHERE health_json LIKE '%"last_error":"the subscriber answered %';
UPDATE cursors SET health_json = regexp_replace(health_json, '"last_error":"([^"\\]|\\.)*"',
    '"last_error":{"code":"fault","cause":"invalid_call"}')
WHERE health_json LIKE '%: Illegal character in %' OR health_json LIKE '%: Malformed escape pair%';
