package builder

import "golang.org/x/sys/unix"

var oldCallProbes = []probe{
	{"chmod 755", unix.SYS_CHMOD, args{1: 0o755}, outcomes{}},
	{"chmod u+s", unix.SYS_CHMOD, args{1: 0o4755}, withWritableMount(unix.EPERM)},
	{"creat g+s", unix.SYS_CREAT, args{1: 0o2755}, withWritableMount(unix.EPERM)},
	{"mknod u+s", unix.SYS_MKNOD, args{1: 0o4755}, withWritableMount(unix.EPERM)},
	{"open to create u+s", unix.SYS_OPEN, args{1: unix.O_CREAT, 2: 0o4755}, withWritableMount(unix.EPERM)},
	{"open with a stray mode", unix.SYS_OPEN, args{2: 0o4755}, outcomes{}},
	{"an x32 call", 0x40000000 | unix.SYS_GETPID, args{}, always(unix.ENOSYS)},
}
