-- Format 5, the first to be released. It is never edited: later formats change it.
-- Times are seconds since the epoch. There are no indexes: ids begin with their time, so zone maps find them.
-- Erasing a user covers every table that has a user_id or an exchange_id column.

-- The fields of records.Exchange, with the transcript kept in texts.
CREATE TABLE exchanges (
    id VARCHAR NOT NULL,
    started_at DOUBLE NOT NULL,
    result VARCHAR NOT NULL,
    user_id VARCHAR,
    task VARCHAR,
    segment VARCHAR,
    arms VARCHAR NOT NULL,
    runs VARCHAR NOT NULL,
    versions VARCHAR NOT NULL,
    draw DOUBLE NOT NULL,
    protocol VARCHAR NOT NULL,
    model VARCHAR,
    response_id VARCHAR,
    status INTEGER,
    latency_seconds FLOAT,
    first_token_seconds FLOAT,
    input_tokens BIGINT,
    cached_tokens BIGINT,
    cache_write_tokens BIGINT,
    output_tokens BIGINT,
    reasoning_tokens BIGINT,
    cost_usd DOUBLE,
    finish_reason VARCHAR,
    tool_calls INTEGER,
    answer_chars INTEGER,
    final BOOLEAN NOT NULL,
    had_transcript BOOLEAN NOT NULL,
    -- Hashes, as grouping on integers is several times faster. An exchange with no task is a task of its own.
    user_key UBIGINT,
    task_key UBIGINT NOT NULL
);

-- The fields of records.Observation, with the comment kept in texts. arrival breaks ties of observed_at.
CREATE SEQUENCE arrivals;
CREATE TABLE observations (
    id VARCHAR NOT NULL,
    metric VARCHAR NOT NULL,
    target_kind VARCHAR NOT NULL,
    target VARCHAR NOT NULL,
    value DOUBLE,
    observed_at DOUBLE NOT NULL,
    accepted_at DOUBLE NOT NULL,
    user_id VARCHAR,
    has_value BOOLEAN NOT NULL,
    has_comment BOOLEAN NOT NULL,
    arrival BIGINT NOT NULL DEFAULT nextval('arrivals')
);

-- Final results: a row for the scorer's own metric, and one for each `scorer.part`. A NULL value is unscored.
CREATE TABLE scores (
    exchange_id VARCHAR NOT NULL,
    scorer VARCHAR NOT NULL,
    version VARCHAR NOT NULL,
    metric VARCHAR NOT NULL,
    value DOUBLE,
    reason VARCHAR,
    failed BOOLEAN NOT NULL,
    severity VARCHAR,
    scored_at DOUBLE NOT NULL
);

-- All free text, packed. kind is transcript, evidence, comment (ref: the observation) or score (ref: scorer:version).
CREATE TABLE texts (
    kind VARCHAR NOT NULL,
    exchange_id VARCHAR,
    ref VARCHAR,
    created_at DOUBLE NOT NULL,
    size INTEGER NOT NULL,
    -- It is compressed already, and trying again would take 40% of the time to store it.
    body BLOB NOT NULL USING COMPRESSION uncompressed
);

-- The contiguous high-water mark of each journal.
CREATE TABLE marks (journal VARCHAR PRIMARY KEY, sequence BIGINT NOT NULL);

-- Lifetime totals: records.EVENTS by name, and exchanges by experiment, arm and result.
CREATE TABLE counters (name VARCHAR PRIMARY KEY, value BIGINT NOT NULL);

-- Small JSON documents that outlive a restart. They hold no user ids and no free text.
CREATE TABLE state (key VARCHAR PRIMARY KEY, value VARCHAR NOT NULL);

-- A hash of each erased user and of their exchanges, replies and tasks, so that a late batch does not bring them back.
CREATE TABLE forgotten (digest UBIGINT NOT NULL, forgotten_at DOUBLE NOT NULL);

-- planned is the plan's Experiment, and result the run's last ExperimentResult, both as JSON.
CREATE TABLE runs (
    run VARCHAR PRIMARY KEY,
    experiment VARCHAR NOT NULL,
    started_at DOUBLE NOT NULL,
    closed_at DOUBLE,
    planned VARCHAR NOT NULL,
    result VARCHAR
);

-- The goal's difference from control over time, one row an arm at most every few minutes.
CREATE TABLE looks (
    run VARCHAR NOT NULL,
    arm VARCHAR NOT NULL,
    looked_at DOUBLE NOT NULL,
    users BIGINT NOT NULL,
    difference DOUBLE NOT NULL,
    low DOUBLE NOT NULL,
    high DOUBLE NOT NULL
);

CREATE TABLE audit (
    changed_at DOUBLE NOT NULL,
    revision BIGINT NOT NULL,
    actor VARCHAR NOT NULL,
    action VARCHAR NOT NULL,
    detail VARCHAR NOT NULL,
    experiment VARCHAR
);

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

-- One row an arm for each daily run of the case set. Its failing answers are kept in texts, with kind probe.
CREATE TABLE probe_runs (
    experiment VARCHAR NOT NULL,
    arm VARCHAR NOT NULL,
    ran_at DOUBLE NOT NULL,
    pass_rate DOUBLE,
    baseline DOUBLE,
    firing BOOLEAN NOT NULL
);
