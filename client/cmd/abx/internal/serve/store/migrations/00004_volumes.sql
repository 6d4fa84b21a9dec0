-- +goose Up
-- The provider has the files, under a name that is made from the id.
CREATE TABLE volumes (
    id TEXT PRIMARY KEY,
    provider TEXT NOT NULL,
    team_id TEXT NOT NULL REFERENCES teams (id),
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (provider, team_id, name)
);
