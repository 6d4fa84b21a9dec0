package contract

import "slices"

// ConfigKey is a row of the client's configuration table.
type ConfigKey struct {
	Name        string
	Variable    string
	Description string
	Default     string
	// Type is text, boolean, count, seconds, url or label.
	Type string
	// Choices, if there are any, are the values that it may have.
	Choices []string
	// Section is its place in config.toml, and empty if `abx config set` does not write it there.
	Section string
	// Secret keys are kept in .env files only, and are masked when shown.
	Secret bool
	// Trusted keys are never taken from ./.env.
	Trusted bool
	// Receives names the secrets that are sent to the address which this key gives.
	Receives []string
}

// ConfigKeys returns the configuration table.
func ConfigKeys() []ConfigKey { return slices.Clone(configKeys) }
