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
