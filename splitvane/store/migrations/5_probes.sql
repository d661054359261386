-- One row an arm for each daily run of the case set. Its failing answers are kept in texts, with kind probe.
CREATE TABLE probe_runs (
    experiment VARCHAR NOT NULL,
    arm VARCHAR NOT NULL,
    ran_at DOUBLE NOT NULL,
    pass_rate DOUBLE,
    baseline DOUBLE,
    firing BOOLEAN NOT NULL
);
