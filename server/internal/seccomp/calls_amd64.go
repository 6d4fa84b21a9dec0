package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// The old calls that newer architectures have only in their "at" form.
var (
	// OldModeCalls take a file's mode as their second argument.
	OldModeCalls = []uint32{unix.SYS_CHMOD, unix.SYS_CREAT, unix.SYS_MKNOD}
	// OldOpenCalls take flags and a mode as their second and third.
	OldOpenCalls = []uint32{unix.SYS_OPEN}
	// OldChownCalls change a file's owner.
	OldChownCalls = []uint32{unix.SYS_CHOWN, unix.SYS_LCHOWN}
	// OldRenameCalls take two paths and no directory.
	OldRenameCalls = []uint32{unix.SYS_RENAME}
)
