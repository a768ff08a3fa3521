-- The admin listener's named tokens. The first token is a file in the state folder, and is not here.
CREATE TABLE tokens (
    name       TEXT NOT NULL PRIMARY KEY,
    hash       BLOB NOT NULL UNIQUE,
    role       TEXT NOT NULL,
    created    INTEGER NOT NULL,
    created_by TEXT NOT NULL
) STRICT;

-- Finds the few records of operators' acts among the many of deliveries, which the index leaves out.
ALTER TABLE records ADD COLUMN token TEXT;
CREATE INDEX records_of_acts ON records (at, node, n) WHERE token IS NOT NULL;
