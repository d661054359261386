-- Format 6. `upgrade.py` then moves the rows of exchanges_5 to exchanges, a part at a time.

-- Numbers every row that enters or leaves exchanges, feedback and scores. See changes.py.
CREATE SEQUENCE revisions;

ALTER TABLE exchanges RENAME TO exchanges_5;

-- The fields of records.Exchange, with the transcript kept in texts.
CREATE TABLE exchanges (
    id VARCHAR NOT NULL,
    started_at DOUBLE NOT NULL,
    result VARCHAR NOT NULL,
    user_id VARCHAR,
    task VARCHAR,
    segment VARCHAR,
    arms MAP(VARCHAR, VARCHAR) NOT NULL,
    runs MAP(VARCHAR, VARCHAR) NOT NULL,
    versions VARCHAR[] NOT NULL,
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
    idle_seconds FLOAT,
    release VARCHAR,
    trace_id VARCHAR,
    span_id VARCHAR,
    unapplied MAP(VARCHAR, VARCHAR),
    had_transcript BOOLEAN NOT NULL,
    -- Hashes, as grouping on integers is several times faster. An exchange with no task is a task of its own.
    user_key UBIGINT,
    task_key UBIGINT NOT NULL,
    revision BIGINT NOT NULL DEFAULT nextval('revisions')
);

ALTER TABLE scores ADD COLUMN revision BIGINT DEFAULT 0;
ALTER TABLE scores ALTER COLUMN revision SET DEFAULT nextval('revisions');

-- An observation overrules those on its target that arrived before it and yet are dated after this time.
ALTER TABLE observations ADD COLUMN overrules_after DOUBLE;
ALTER TABLE marks ADD COLUMN latest_accepted_at DOUBLE DEFAULT 0;

-- Feedback on an erased task or reply id, without that id or any text. See late_records.py.
CREATE TABLE held_observations (digest UBIGINT NOT NULL, accepted_at DOUBLE NOT NULL, body VARCHAR NOT NULL);

-- The fields of transcript.SplitTranscript and transcript.Part. A transcript with no part_keys is whole in its body.
ALTER TABLE texts ADD COLUMN part_keys UBIGINT[];
ALTER TABLE texts ADD COLUMN part_bytes BIGINT;
-- Only rows of the kind search have it. See search_index.py.
ALTER TABLE texts ADD COLUMN searchable VARCHAR USING COMPRESSION zstd;
CREATE TABLE message_parts (
    key UBIGINT NOT NULL,
    members UBIGINT[] NOT NULL,
    size INTEGER NOT NULL,
    body BLOB NOT NULL USING COMPRESSION uncompressed
);

-- Each observation that has found its target, with the exchange that stands for the target. See feedback_join.py.
CREATE TABLE feedback (
    arrival BIGINT NOT NULL,
    metric VARCHAR NOT NULL,
    value DOUBLE,
    has_value BOOLEAN NOT NULL,
    has_comment BOOLEAN NOT NULL,
    observed_at DOUBLE NOT NULL,
    accepted_at DOUBLE NOT NULL,
    overrules_after DOUBLE,
    overruled BOOLEAN NOT NULL,
    -- exchange, task or user, and the hash of that exchange's id, the task_key or the user_key.
    level VARCHAR NOT NULL,
    target_key UBIGINT NOT NULL,
    -- Whether it is the one value that counts for its target and metric.
    standing BOOLEAN NOT NULL,
    exchange_id VARCHAR NOT NULL,
    started_at DOUBLE NOT NULL,
    user_key UBIGINT,
    task_key UBIGINT NOT NULL,
    segment VARCHAR,
    runs MAP(VARCHAR, VARCHAR) NOT NULL,
    versions VARCHAR[] NOT NULL,
    revision BIGINT NOT NULL DEFAULT nextval('revisions')
);
CREATE VIEW outcomes AS FROM feedback WHERE standing;

-- Observations whose address fits several targets, and which therefore count for none.
CREATE TABLE ambiguous_observations (arrival BIGINT NOT NULL);

-- Deleted rows, until the totals that held them have been corrected. They take their columns from the tables above.
CREATE TABLE deleted_exchanges AS SELECT *, revision AS deletion FROM exchanges LIMIT 0;
CREATE TABLE deleted_feedback AS SELECT *, revision AS deletion FROM feedback LIMIT 0;
CREATE TABLE deleted_scores AS SELECT *, revision AS deletion FROM scores LIMIT 0;

-- For each hour since the epoch, the last deletion among its rows that has since left those three tables.
CREATE TABLE deletion_hours (hour BIGINT PRIMARY KEY, deletion BIGINT NOT NULL);

-- Background jobs, and polls that have not found theirs. See background.py. A completed job has no billing.
CREATE TABLE background_jobs (
    response_id VARCHAR NOT NULL,
    exchange_id VARCHAR NOT NULL,
    started_at DOUBLE NOT NULL,
    billing VARCHAR
);
CREATE TABLE early_polls (response_id VARCHAR NOT NULL, started_at DOUBLE NOT NULL, record BLOB NOT NULL);

-- Two answers to an exchange's request, from replay or shadow. Their text is in texts, with kind pair.
-- figures is a Pair as JSON, or while it is pending, the shadow call's measurements.
CREATE TABLE pairs (
    exchange_id VARCHAR NOT NULL,
    comparison VARCHAR NOT NULL,
    pending BOOLEAN NOT NULL,
    figures VARCHAR NOT NULL
);

-- People's blind choices: 1 for the challenger, -1 for control, 0 for a tie, and NULL for a pair that was passed over.
CREATE TABLE pair_ratings (
    exchange_id VARCHAR NOT NULL,
    comparison VARCHAR NOT NULL,
    rater VARCHAR NOT NULL,
    value DOUBLE
);

-- A Bloom filter over the searchable copies of each period. See search_filters.py.
CREATE TABLE search_filters (
    since DOUBLE NOT NULL,
    until DOUBLE NOT NULL,
    copies BIGINT NOT NULL,
    bits BLOB NOT NULL USING COMPRESSION uncompressed
);
