package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

var (
	legacyModeArgs, legacyOpenFlags []callArg
	legacyChownCalls                []uint32
)
