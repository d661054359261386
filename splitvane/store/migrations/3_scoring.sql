-- The scorers at work. Each takes the exchanges whose draw is below its share.
CREATE TABLE scorers (
    scorer VARCHAR NOT NULL,
    version VARCHAR NOT NULL,
    share DOUBLE NOT NULL,
    finals_only BOOLEAN NOT NULL
);

-- Sampled exchanges with no result from the current version. `past` ones were asked for by `rescore`.
-- A result is stored only while its ticket stands, so none outlives an erasure, a new version or late evidence.
CREATE SEQUENCE tickets;
CREATE TABLE score_queue (
    exchange_id VARCHAR NOT NULL,
    scorer VARCHAR NOT NULL,
    started_at DOUBLE NOT NULL,
    due_at DOUBLE NOT NULL,
    past BOOLEAN NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    ticket BIGINT NOT NULL DEFAULT nextval('tickets')
);

-- People's scores on a judge's rubric, scaled to 0..1. A NULL value is an answer that the rater could not judge.
CREATE TABLE labels (
    exchange_id VARCHAR NOT NULL,
    scorer VARCHAR NOT NULL,
    rater VARCHAR NOT NULL,
    value DOUBLE,
    labelled_at DOUBLE NOT NULL
);
