package microvm

import "golang.org/x/sys/unix"

func timeStamp() int64

// oldCalls are those of the refused calls that only this architecture has.
var oldCalls = []uint32{unix.SYS_CHMOD, unix.SYS_CHOWN, unix.SYS_LCHOWN, unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT}
