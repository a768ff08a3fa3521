-- What must outlive retention, archiving, a revocation or a restart.

-- The server makes one row. Keys and message ids are HMACs under it, and backups keep it.
CREATE TABLE secrets (
    name  TEXT NOT NULL PRIMARY KEY,
    bytes BLOB NOT NULL
) STRICT;

-- What is known of a message that has left `messages`, or was never stored there. None of it is personal.
CREATE TABLE expired_messages (
    message    BLOB NOT NULL PRIMARY KEY,
    channel    INTEGER NOT NULL,
    sequence   INTEGER NOT NULL,
    published  INTEGER NOT NULL,
    publisher  TEXT NOT NULL,
    event_type TEXT,
    size       INTEGER NOT NULL,
    withdrawn  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Whom each message is about.
CREATE TABLE message_keys (
    message BLOB NOT NULL,
    hmac    BLOB NOT NULL,
    PRIMARY KEY (message, hmac)
) STRICT, WITHOUT ROWID;
CREATE INDEX message_keys_by_hmac ON message_keys (hmac);

-- `derived` holds some of what `source` held: it is a bridge's copy, part or aggregate, or a reply.
CREATE TABLE derivations (
    source  BLOB NOT NULL,
    derived BLOB NOT NULL,
    PRIMARY KEY (source, derived)
) STRICT, WITHOUT ROWID;
CREATE INDEX derivations_by_derived ON derivations (derived);

CREATE TABLE erasures (
    message     BLOB NOT NULL PRIMARY KEY,
    number      INTEGER NOT NULL UNIQUE, -- rises with each erasure, also of the same message again
    channel     INTEGER NOT NULL,
    sequence    INTEGER NOT NULL,
    is_finished INTEGER NOT NULL         -- whether the database's records have lost their erasable parts
) STRICT;
CREATE INDEX erasures_by_sequence ON erasures (channel, sequence);
CREATE INDEX erasures_unfinished ON erasures (number) WHERE is_finished = 0;

-- The originals that a bridge made a message of.
CREATE TABLE origins (
    message   BLOB NOT NULL PRIMARY KEY,
    route     TEXT NOT NULL,
    originals BLOB NOT NULL, -- an HMAC of each
    cuts      BLOB NOT NULL  -- two HMACs for each: of the whole that an original was cut from, and of the way
) STRICT;

-- What was erased or withdrawn of such an original, and must stay out if a bridge brings it again.
-- The idempotency key of a removed message is an origin too, and its part is that message's time and id.
CREATE TABLE removed_origins (
    origin BLOB NOT NULL,
    part   BLOB NOT NULL, -- empty for all of it, or an HMAC of the origin and a key
    PRIMARY KEY (origin, part)
) STRICT, WITHOUT ROWID;

-- Which messages have an original, before and after a restore that took one of them away.
CREATE TABLE holders (
    original BLOB NOT NULL,
    way      BLOB NOT NULL, -- empty, unless the message has only a part of it
    message  BLOB NOT NULL,
    PRIMARY KEY (original, way, message)
) STRICT, WITHOUT ROWID;

-- The idempotency keys that go into `removed_origins` if a message that a restore took away is removed.
CREATE TABLE undone_keys (
    message BLOB NOT NULL,
    origin  BLOB NOT NULL,
    part    BLOB NOT NULL,
    PRIMARY KEY (message, origin, part)
) STRICT, WITHOUT ROWID;

-- Dead letters that a seek has made due again. They return to `exceptions` if the cursor passes over them.
CREATE TABLE requeued_dead_letters (
    cursor INTEGER NOT NULL,
    first  INTEGER NOT NULL,
    reason TEXT NOT NULL,
    at     INTEGER NOT NULL,
    PRIMARY KEY (cursor, first)
) STRICT;

-- What retention has taken from a cursor since the last record of that. The next is written at the running time `log_at`.
CREATE TABLE unlogged_losses (
    cursor     INTEGER NOT NULL PRIMARY KEY,
    log_at     INTEGER NOT NULL,
    tally_json TEXT -- null if nothing
) STRICT;

-- The retention that a channel had before it was shortened, until an operator confirms that.
CREATE TABLE earlier_retentions (
    channel INTEGER NOT NULL PRIMARY KEY,
    millis  INTEGER NOT NULL
) STRICT;

-- A client of the Kafka adapter's interface has unsubscribed. Its position is kept for its next run.
ALTER TABLE cursors ADD COLUMN is_away INTEGER NOT NULL DEFAULT 0;

-- The archive files, whether or not they are still in their folder.
CREATE TABLE archives (
    first_seal     INTEGER NOT NULL PRIMARY KEY,
    last_seal      INTEGER NOT NULL,
    since          INTEGER NOT NULL,
    until          INTEGER NOT NULL,
    size           INTEGER NOT NULL, -- when it was last erased, so that an older copy in its place is noticed
    erased_through INTEGER NOT NULL -- the erasures up to this number have reached the file
) STRICT;

-- The messages that each file has records about.
CREATE TABLE archived_ranges (
    channel    INTEGER NOT NULL,
    first_seal INTEGER NOT NULL,
    first      INTEGER NOT NULL,
    last       INTEGER NOT NULL,
    PRIMARY KEY (channel, first_seal)
) STRICT;

-- The log, in less room. The server moves the rows of `old_records` over, and the next migration drops that table.
DROP INDEX records_by_time;
DROP INDEX records_of_publishes;
DROP INDEX records_of_one;
DROP INDEX records_of_many;
DROP INDEX records_of_acts;
ALTER TABLE records RENAME TO old_records;

-- A record's id is its stream's `base` plus its number.
ALTER TABLE nodes ADD COLUMN base INTEGER NOT NULL DEFAULT 0;
UPDATE nodes SET base = numbered.place * 34359738368
FROM (SELECT id, ROW_NUMBER() OVER (ORDER BY id) - 1 AS place FROM nodes) AS numbered WHERE numbered.id = nodes.id;
CREATE UNIQUE INDEX nodes_by_base ON nodes (base);

-- In a record of version 2, `at`, `first` and `last` are part of what is sealed. One of version 1 is all in `bytes`.
CREATE TABLE records (
    id       INTEGER PRIMARY KEY,
    at       INTEGER NOT NULL,
    channel  INTEGER,
    first    INTEGER, -- null if it is the same as `last`
    last     INTEGER,
    context  INTEGER, -- null if `bytes` starts with it
    token    TEXT,
    bytes    BLOB NOT NULL,
    erasable BLOB
) STRICT;

-- A record about messages is in one of these three, so that a search for one message need not look far beyond it.
CREATE INDEX records_of_one ON records (channel, last) WHERE first IS NULL AND last IS NOT NULL;
CREATE INDEX records_of_many ON records (channel, last, first) WHERE last - first <= 2048;
CREATE INDEX records_of_wide_ranges ON records (channel, last, first) WHERE last - first > 2048;
CREATE INDEX records_of_acts ON records (at) WHERE token IS NOT NULL;

-- What many records have in common: the room, the subscriber, the run and the key, say.
CREATE TABLE record_contexts (
    id    INTEGER PRIMARY KEY,
    hash  BLOB NOT NULL,
    bytes BLOB NOT NULL
) STRICT;
CREATE INDEX record_contexts_by_hash ON record_contexts (hash);

-- The period of the records whose id, divided by 1024, is `chunk`.
CREATE TABLE record_times (
    chunk INTEGER NOT NULL PRIMARY KEY,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL
) STRICT;

-- It is CBOR from now on.
ALTER TABLE messages RENAME COLUMN envelope_json TO envelope;

-- A call's place in its fan-out.
ALTER TABLE copies ADD COLUMN place INTEGER NOT NULL DEFAULT 0;

-- What a cursor's pulls have shown and its owner has not yet acknowledged.
CREATE TABLE served (
    cursor     INTEGER NOT NULL PRIMARY KEY,
    run        BLOB NOT NULL,
    spans_json TEXT NOT NULL
) STRICT;

-- Where a subscription was when its access ended, until it is reinstated or dismissed.
CREATE TABLE revoked_backlogs (
    cursor   INTEGER NOT NULL PRIMARY KEY,
    alarm    INTEGER NOT NULL, -- the configuration did it, and not an operator
    state    TEXT NOT NULL,
    floor    INTEGER NOT NULL,
    position INTEGER NOT NULL,
    resumed  INTEGER,          -- where it went on, once it was let in again
    expired  INTEGER NOT NULL, -- the due messages that retention has since removed
    counted  INTEGER NOT NULL DEFAULT 0 -- `expired` takes in the messages up to here
) STRICT;
INSERT INTO revoked_backlogs (cursor, alarm, state, floor, position, resumed, expired)
SELECT c.id, 0, 'active', c.floor, c.position, NULL, CASE WHEN h.tail > c.position THEN h.tail - c.position ELSE 0 END
FROM cursors c JOIN channels h ON h.id = c.channel WHERE c.state = 'revoked' AND c.target NOT LIKE 'bridge:%';

-- Its rows of `exceptions`, for as long.
CREATE TABLE revoked_dead_letters (
    cursor INTEGER NOT NULL,
    first  INTEGER NOT NULL,
    last   INTEGER NOT NULL,
    count  INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL,
    at     INTEGER NOT NULL,
    run    BLOB,
    PRIMARY KEY (cursor, first)
) STRICT;

-- One row: the running time, which stands still while no server runs, and the time of day that was then believed.
CREATE TABLE clock (
    id      INTEGER NOT NULL PRIMARY KEY,
    running INTEGER NOT NULL,
    trusted INTEGER NOT NULL
) STRICT;

-- The running time at which it was stored, from which retention counts. If null, `kept_from`.
ALTER TABLE messages ADD COLUMN stored INTEGER;

-- Only a backup has a row here, so that one which is put in place by hand is known as one.
CREATE TABLE backups (
    taken INTEGER NOT NULL PRIMARY KEY
) STRICT;

CREATE TABLE restores (
    node         INTEGER NOT NULL PRIMARY KEY, -- the stream that it began
    replaced     TEXT,                         -- the file that keeps the database which it replaced
    brought_json TEXT,                         -- the access that came back, until it is checked against that file
    is_released  INTEGER NOT NULL
) STRICT;

-- The tables whose older rows the server has yet to enter above, and the last message that it has entered.
CREATE TABLE unindexed (
    name    TEXT NOT NULL PRIMARY KEY,
    message BLOB
) STRICT;
INSERT INTO unindexed (name) SELECT DISTINCT 'messages' FROM channels;
INSERT INTO unindexed (name) SELECT DISTINCT 'expired_messages' FROM channels;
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
UPDATE cursors SET health_json = json_set(health_json, '$.last_error', json_object(
    'code', 'answered', 'status', CAST(substr(health_json ->> 'last_error', 25, 3) AS INTEGER)))
WHERE health_json LIKE '%"last_error":"the subscriber answered %';
UPDATE cursors SET health_json = json_set(health_json, '$.last_error', json('{"code":"fault","cause":"invalid_call"}'))
WHERE health_json LIKE '%: Illegal character in %' OR health_json LIKE '%: Malformed escape pair%';

-- What `target` names: 'service', 'name' or 'bridge'.
ALTER TABLE cursors ADD COLUMN kind TEXT NOT NULL DEFAULT 'name';
UPDATE cursors SET kind = 'service' WHERE target LIKE '%/%';
UPDATE cursors SET kind = 'bridge' WHERE substr(target, 1, 7) = 'bridge:';

-- The call that each stored reply answers. Schema 3 had its id at the start of the reply's idempotency key.
CREATE TABLE replies (
    channel  INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    call     BLOB NOT NULL,
    PRIMARY KEY (channel, sequence)
) STRICT, WITHOUT ROWID;
CREATE INDEX replies_by_call ON replies (call, channel, sequence);
INSERT INTO replies
SELECT channel, sequence, unhex(substr(idempotency_key, 1, 36), '-') FROM messages
WHERE channel IN (SELECT id FROM channels WHERE kind LIKE 'replies%')
  AND length(unhex(substr(idempotency_key, 1, 36), '-')) = 16;

-- What an inward bridge has taken lately, so that it knows a repeat. Schema 3 had these in `sources`, as '#' and hex.
CREATE TABLE arrivals (
    channel     INTEGER NOT NULL, -- the bridge's hidden channel
    fingerprint BLOB NOT NULL,
    number      INTEGER NOT NULL, -- how many had arrived by the end of its commit
    PRIMARY KEY (channel, fingerprint)
) STRICT, WITHOUT ROWID;
INSERT INTO arrivals
SELECT channel, unhex(substr(source, 2)), CAST(position AS INTEGER) FROM sources WHERE source LIKE '#%';
DELETE FROM sources WHERE source LIKE '#%';

-- How far a bridge has copied into `channel`. Schema 3 had '{cursor}[ replay]' and '{run} {sequence}' in `sources`.
CREATE TABLE hops (
    channel   INTEGER NOT NULL,
    cursor    BLOB NOT NULL, -- its public id
    is_replay INTEGER NOT NULL,
    run       BLOB NOT NULL,
    sequence  INTEGER NOT NULL,
    PRIMARY KEY (channel, cursor, is_replay)
) STRICT;
INSERT INTO hops
SELECT channel, unhex(substr(source, 1, 36), '-'), source LIKE '% replay', unhex(substr(position, 1, 36), '-'),
       CAST(substr(position, 38) AS INTEGER)
FROM sources WHERE source LIKE '________-____-____-____-____________%';
DELETE FROM sources WHERE source LIKE '________-____-____-____-____________%';
