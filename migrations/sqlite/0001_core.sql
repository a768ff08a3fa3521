-- Times are milliseconds since 1970. Columns with a `_json` name hold JSON.

CREATE TABLE channels (
    id         INTEGER PRIMARY KEY,
    kind       TEXT NOT NULL,
    name       TEXT NOT NULL,
    rules_json TEXT NOT NULL,
    head       INTEGER NOT NULL DEFAULT 0,
    tail       INTEGER NOT NULL DEFAULT 0,
    bytes      INTEGER NOT NULL DEFAULT 0,
    edition    INTEGER NOT NULL DEFAULT 0,
    held       INTEGER NOT NULL DEFAULT 0,
    UNIQUE (kind, name)
) STRICT;

-- Apart from `messages`, so that scanning those does not page through bodies.
CREATE TABLE bodies (
    id    INTEGER PRIMARY KEY,
    bytes BLOB NOT NULL
) STRICT;

CREATE TABLE messages (
    channel         INTEGER NOT NULL,
    sequence        INTEGER NOT NULL,
    id              BLOB NOT NULL UNIQUE,
    body            INTEGER,          -- null once withdrawn
    size            INTEGER NOT NULL,
    published       INTEGER NOT NULL,
    kept_from       INTEGER NOT NULL, -- like `published`, but never early when the clock is set back
    publisher       TEXT NOT NULL,
    event_type      TEXT,
    idempotency_key TEXT,
    envelope_json   BLOB NOT NULL,    -- holds the body's digest
    checksum        BLOB NOT NULL,    -- over all that is signed, so that damage is never sent
    PRIMARY KEY (channel, sequence)
) STRICT;

CREATE UNIQUE INDEX messages_by_idempotency_key ON messages (channel, publisher, idempotency_key)
    WHERE idempotency_key IS NOT NULL;

CREATE TABLE sources (
    channel  INTEGER NOT NULL,
    source   TEXT NOT NULL,
    position TEXT NOT NULL,
    PRIMARY KEY (channel, source)
) STRICT;

CREATE TABLE grants (
    channel INTEGER NOT NULL,
    grantee TEXT NOT NULL,
    source  TEXT NOT NULL,
    floor   INTEGER NOT NULL,
    since   INTEGER NOT NULL,
    PRIMARY KEY (channel, grantee, source)
) STRICT;

-- AUTOINCREMENT, so that a late step of a deleted cursor can never land on a new one.
CREATE TABLE cursors (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    public_id    BLOB NOT NULL UNIQUE,
    channel      INTEGER NOT NULL,
    member       TEXT NOT NULL,
    owner        TEXT NOT NULL,
    target       TEXT NOT NULL,
    options_json TEXT NOT NULL,
    state        TEXT NOT NULL,
    created      INTEGER NOT NULL,
    run          BLOB NOT NULL,
    floor        INTEGER NOT NULL,
    position     INTEGER NOT NULL,
    previous     INTEGER NOT NULL,
    served       INTEGER NOT NULL,
    health_json  TEXT,
    node         INTEGER,                    -- in a cluster, the node that pushes to it
    fence        INTEGER NOT NULL DEFAULT 0, -- rises when a delivery under way must not move the cursor
    revision     INTEGER NOT NULL DEFAULT 0, -- rises when it may, but the next must be prepared afresh
    UNIQUE (channel, member, owner, target)
) STRICT;

CREATE TABLE exceptions (
    cursor INTEGER NOT NULL,
    first  INTEGER NOT NULL,
    last   INTEGER NOT NULL,
    count  INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL,
    at     INTEGER NOT NULL,
    run    BLOB,                       -- while it is being replayed
    served INTEGER NOT NULL DEFAULT 0, -- whether that replay has left
    PRIMARY KEY (cursor, first)
) STRICT;

CREATE INDEX exceptions_by_state ON exceptions (cursor, state, first);

CREATE TABLE keys (
    member      TEXT NOT NULL,
    key_id      TEXT NOT NULL,
    certificate BLOB NOT NULL,
    status      TEXT NOT NULL,
    since       INTEGER NOT NULL,
    until       INTEGER,
    PRIMARY KEY (member, key_id)
) STRICT;

-- Apart from `keys`, so that a key can be revoked before any node is given it.
CREATE TABLE revocations (
    key_id       TEXT NOT NULL PRIMARY KEY,
    revoked_from INTEGER NOT NULL
) STRICT;

-- Each node writes its own numbered stream of records. A restore starts a new one, and so does each
-- start in a cluster.
CREATE TABLE nodes (
    id          INTEGER PRIMARY KEY,
    started     INTEGER NOT NULL,
    alive_until INTEGER NOT NULL DEFAULT 0, -- its lease on its cursors
    is_leaving  INTEGER NOT NULL DEFAULT 0,
    sealed      INTEGER NOT NULL DEFAULT 0, -- its last sealed record
    offer_json  TEXT
) STRICT;

-- `bytes` is the record; the columns before it only help to find it.
CREATE TABLE records (
    node      INTEGER NOT NULL,
    n         INTEGER NOT NULL,
    at        INTEGER NOT NULL,
    channel   INTEGER,
    first     INTEGER,
    last      INTEGER,
    published BLOB, -- the message's id, on its publish record alone
    bytes     BLOB NOT NULL,
    erasable  BLOB,
    PRIMARY KEY (node, n)
) STRICT;

CREATE INDEX records_by_time ON records (at, node, n);
CREATE INDEX records_of_publishes ON records (published) WHERE published IS NOT NULL;
CREATE INDEX records_of_one ON records (channel, last) WHERE first = last;
CREATE INDEX records_of_many ON records (channel, last, first) WHERE first < last;

-- One chain over all nodes. `bytes` is the seal; the columns before it only help to find it.
CREATE TABLE seals (
    number INTEGER PRIMARY KEY,
    node   INTEGER NOT NULL,
    first  INTEGER NOT NULL,
    last   INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    bytes  BLOB NOT NULL,
    token  BLOB,
    hints  BLOB NOT NULL
) STRICT;

CREATE INDEX seals_by_node ON seals (node, last);
CREATE INDEX seals_without_token ON seals (number) WHERE token IS NULL;
