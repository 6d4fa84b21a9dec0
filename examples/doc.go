// Package examples holds programs that show abx at work. Each runs as it is,
// with `go run`, in a local sandbox.
package examples
