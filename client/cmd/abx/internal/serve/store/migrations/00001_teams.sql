-- SQLite and PostgreSQL both run these files, so they use only what the two have in common.
-- Times are Unix microseconds. A file that was released never changes: add the next one.

-- +goose Up
CREATE TABLE teams (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    -- 0 means the service's default.
    max_sandboxes BIGINT NOT NULL DEFAULT 0,
    creates_per_minute BIGINT NOT NULL DEFAULT 0,
    -- When the team's allowance of creates will be full again.
    rested_at BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL
);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams (id),
    digest TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    suffix TEXT NOT NULL,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL DEFAULT 0,
    revoked_at BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX api_keys_of_team ON api_keys (team_id);

-- An index of the provider's sandboxes. The provider is the truth, and rows are corrected from it.
CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    provider TEXT NOT NULL,
    team_id TEXT NOT NULL,
    state TEXT NOT NULL,
    retry_key TEXT NOT NULL,
    metadata TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    deadline BIGINT NOT NULL,
    ended_at BIGINT NOT NULL DEFAULT 0,
    revision BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX sandboxes_of_team ON sandboxes (team_id, ended_at, provider);
CREATE INDEX sandboxes_by_end ON sandboxes (ended_at, provider, deadline);
CREATE INDEX sandboxes_by_retry_key ON sandboxes (team_id, retry_key, ended_at);

-- Room that is held for sandboxes which have no row.
CREATE TABLE reservations (
    id TEXT PRIMARY KEY,
    provider TEXT NOT NULL,
    team_id TEXT NOT NULL,
    amount BIGINT NOT NULL,
    lasting BOOLEAN NOT NULL,
    retry_key TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- Every name that a team's snapshots have had. A name that is not here needs no search.
CREATE TABLE snapshot_names (
    team_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (team_id, digest)
);

-- Work that one copy does at a time.
CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
INSERT INTO leases (name, holder, expires_at) VALUES ('host', '', 0);
