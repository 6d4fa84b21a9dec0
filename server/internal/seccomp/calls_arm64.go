package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// This architecture has these calls only in their "at" form.
var OldModeCalls, OldOpenCalls, OldChownCalls, OldRenameCalls []uint32
