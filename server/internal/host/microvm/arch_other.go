//go:build !amd64

package microvm

// These let the package build. The client asks for a virtual machine only on amd64.

func timeStamp() int64 { return 0 }

var oldCalls []uint32
