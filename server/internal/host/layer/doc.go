// Package layer copies, measures and removes the trees that a local sandbox writes.
//
// A layer is in overlayfs's format: a deleted file is a whiteout, and a directory that
// hides the ones below it is marked opaque. Its content is the workload's, so nothing
// here follows a link in it or needs its permissions.
package layer
