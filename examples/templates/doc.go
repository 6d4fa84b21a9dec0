// Package templates holds the same named commands in Go and in Python, a template for a
// coding agent, and tests that use them.
package templates
