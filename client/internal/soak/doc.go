// Package soak loads abx until something breaks. Its tests run in a short form, or with
// -full at the sizes of docs/performance.md, where they also judge time and memory.
//
// They run in mount, PID and network namespaces of their own, so they fill only file systems
// that they have mounted, and can see, signal and reach only what they have started.
package soak
