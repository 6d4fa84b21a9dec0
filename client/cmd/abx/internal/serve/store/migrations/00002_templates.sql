-- +goose Up
CREATE TABLE templates (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    public BOOLEAN NOT NULL DEFAULT FALSE,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    spawned_at BIGINT NOT NULL DEFAULT 0,
    spawn_count BIGINT NOT NULL DEFAULT 0,
    UNIQUE (team_id, name)
);

CREATE TABLE builds (
    id TEXT PRIMARY KEY,
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    team_id TEXT NOT NULL,
    provider TEXT NOT NULL,
    status TEXT NOT NULL,
    -- JSON: what was asked for, and how far the build has come.
    recipe TEXT NOT NULL,
    progress TEXT NOT NULL,
    -- The snapshot in progress, which must be kept.
    snapshot_id TEXT NOT NULL DEFAULT '',
    holder TEXT NOT NULL DEFAULT '',
    held_until BIGINT NOT NULL DEFAULT 0,
    attempts BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    finished_at BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX builds_of_template ON builds (template_id, created_at);
CREATE INDEX builds_by_status ON builds (status);
CREATE INDEX builds_by_snapshot ON builds (snapshot_id);

CREATE TABLE build_logs (
    build_id TEXT NOT NULL REFERENCES builds (id) ON DELETE CASCADE,
    position BIGINT NOT NULL,
    logged_at BIGINT NOT NULL,
    level TEXT NOT NULL,
    step TEXT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (build_id, position)
);

CREATE TABLE tags (
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    build_id TEXT NOT NULL REFERENCES builds (id) ON DELETE CASCADE,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (template_id, name)
);
CREATE INDEX tags_of_build ON tags (build_id);

-- The snapshots that builds have made, which are also their cache.
CREATE TABLE layers (
    snapshot_id TEXT PRIMARY KEY,
    provider TEXT NOT NULL,
    team_id TEXT NOT NULL,
    template_id TEXT NOT NULL,
    cache_key TEXT NOT NULL,
    stage TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL
);
CREATE INDEX layers_by_cache_key ON layers (team_id, cache_key);

-- The archives that builds copy from. They are here so that any copy of the service can build.
CREATE TABLE uploads (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL,
    hash TEXT NOT NULL,
    size BIGINT NOT NULL,
    complete BOOLEAN NOT NULL DEFAULT FALSE,
    created_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL
);
CREATE INDEX uploads_by_hash ON uploads (team_id, hash);

CREATE TABLE upload_chunks (
    upload_id TEXT NOT NULL REFERENCES uploads (id) ON DELETE CASCADE,
    position BIGINT NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (upload_id, position)
);

CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
