// Package policy reads a server policy and works out what it means for each
// endpoint. It does no I/O.
//
// [Parse] checks a document, which is all that a program needs to validate one
// before it goes into an image or a sandbox. [Compile] gives the [Policy] that
// a server enforces.
package policy
