// Package wire holds the encodings that the abx client and server share.
// Programs that use either have no need of it.
package wire
