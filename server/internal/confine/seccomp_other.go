//go:build !amd64 && !arm64

package confine

// No filter has been written for this architecture, so no sandbox starts on it.
const auditArch = 0

var (
	legacyModeArgs, legacyOpenFlags []callArg
	legacyChownCalls                []uint32
)
