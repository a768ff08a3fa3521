-- The server has moved its rows to `records`.
DROP TABLE old_records;
