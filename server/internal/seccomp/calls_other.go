//go:build !amd64 && !arm64

package seccomp

// No filter has been written for this architecture, so no local sandbox starts on it.
const auditArch = 0

// These are empty, since no filter is ever installed.
var OldModeCalls, OldOpenCalls, OldChownCalls, OldRenameCalls []uint32
