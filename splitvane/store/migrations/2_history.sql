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
