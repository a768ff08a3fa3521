CREATE TABLE copies (
    message BYTEA NOT NULL PRIMARY KEY,
    fan_out BYTEA NOT NULL,
    body    BIGINT NOT NULL
);
CREATE INDEX copies_by_fan_out ON copies (fan_out);
CREATE INDEX copies_by_body ON copies (body);

CREATE TABLE tickets (
    hash       BYTEA NOT NULL PRIMARY KEY,
    member     TEXT COLLATE "C" NOT NULL,
    expires    BIGINT NOT NULL,
    grant_json TEXT COLLATE "C" NOT NULL
);
