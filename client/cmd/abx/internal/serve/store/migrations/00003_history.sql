-- +goose Up
CREATE TABLE events (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- It rises strictly among one sandbox's events.
    happened_at BIGINT NOT NULL,
    -- JSON: the sandbox as it was then.
    detail TEXT NOT NULL
);
CREATE INDEX events_of_team ON events (team_id, happened_at);
CREATE INDEX events_by_age ON events (happened_at);
CREATE INDEX events_of_sandbox ON events (sandbox_id, happened_at);

CREATE TABLE webhooks (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    url TEXT NOT NULL,
    secret TEXT NOT NULL,
    -- A JSON array.
    kinds TEXT NOT NULL,
    enabled BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX webhooks_of_team ON webhooks (team_id);

-- A row is added in the transaction that adds its event, so none is lost.
CREATE TABLE deliveries (
    webhook_id TEXT NOT NULL REFERENCES webhooks (id) ON DELETE CASCADE,
    event_id TEXT NOT NULL REFERENCES events (id) ON DELETE CASCADE,
    sandbox_id TEXT NOT NULL,
    happened_at BIGINT NOT NULL,
    status TEXT NOT NULL DEFAULT 'pending',
    attempts BIGINT NOT NULL DEFAULT 0,
    due_at BIGINT NOT NULL DEFAULT 0,
    outcome TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (event_id, webhook_id)
);
CREATE INDEX deliveries_in_order ON deliveries (status, webhook_id, sandbox_id, happened_at);
CREATE INDEX deliveries_of_webhook ON deliveries (webhook_id, happened_at);

CREATE TABLE samples (
    sandbox_id TEXT NOT NULL,
    taken_at BIGINT NOT NULL,
    cpu_seconds DOUBLE PRECISION NOT NULL,
    cpus_busy DOUBLE PRECISION NOT NULL,
    memory_bytes BIGINT NOT NULL,
    disk_bytes BIGINT NOT NULL,
    -- The first of each minute is kept for longer.
    first_of_minute BOOLEAN NOT NULL,
    PRIMARY KEY (sandbox_id, taken_at)
);
