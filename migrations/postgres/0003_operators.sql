-- The same as for SQLite, where it is explained.

CREATE TABLE tokens (
    name       TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    hash       BYTEA NOT NULL UNIQUE,
    role       TEXT COLLATE "C" NOT NULL,
    created    BIGINT NOT NULL,
    created_by TEXT COLLATE "C" NOT NULL
);

ALTER TABLE records ADD COLUMN token TEXT COLLATE "C";
CREATE INDEX records_of_acts ON records (at, node, n) WHERE token IS NOT NULL;
