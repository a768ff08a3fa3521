-- The messages of one fan-out, which share a body. It stays until the last of them has gone.
CREATE TABLE copies (
    message BLOB NOT NULL PRIMARY KEY,
    fan_out BLOB NOT NULL,
    body    INTEGER NOT NULL
) STRICT;
CREATE INDEX copies_by_fan_out ON copies (fan_out);
CREATE INDEX copies_by_body ON copies (body);

-- Leave to open a stream, once. Only a hash is kept, so a backup holds no usable ticket.
CREATE TABLE tickets (
    hash       BLOB NOT NULL PRIMARY KEY,
    member     TEXT NOT NULL,
    expires    INTEGER NOT NULL,
    grant_json TEXT NOT NULL
) STRICT;
