// Package limits has the names of the limits that a policy may set, and their defaults, as
// generated from proto/. An endpoint's own defaults are in the contract's endpoint table.
// Package admission works out which value applies to a call.
package limits

// Key is the name of a limit in a policy.
type Key string
