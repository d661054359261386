-- body is the Alert, as JSON.
CREATE TABLE alerts (
    id VARCHAR PRIMARY KEY,
    name VARCHAR NOT NULL,
    fired_at DOUBLE NOT NULL,
    resolved_at DOUBLE,
    body VARCHAR NOT NULL
);

-- Messages that wait for a webhook. channel is its name in the config: its address is a secret, and is not stored.
CREATE SEQUENCE messages;
CREATE TABLE outbox (
    number BIGINT NOT NULL DEFAULT nextval('messages'),
    channel VARCHAR NOT NULL,
    body VARCHAR NOT NULL,
    created_at DOUBLE NOT NULL
);
