// Package templates holds the same named commands in Go and in Python, and a test that calls both.
package templates
