// Package stored has only tests: that what the released programs have stored opens whole
// with today's code. `make check-release` builds both sets of programs, and runs them.
package stored
