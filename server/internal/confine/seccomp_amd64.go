package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// Calls that newer architectures have only in their "at" form.
var (
	legacyModeArgs   = []callArg{{unix.SYS_CHMOD, 1}, {unix.SYS_CREAT, 1}, {unix.SYS_MKNOD, 1}}
	legacyOpenFlags  = []callArg{{unix.SYS_OPEN, 1}}
	legacyChownCalls = []uint32{unix.SYS_CHOWN, unix.SYS_LCHOWN}
)
