package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

var (
	legacyModeArgs   []callArg
	legacyChownCalls []uint32
)
