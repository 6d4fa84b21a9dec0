#include "textflag.h"

#define SYS_write 64
#define SYS_rt_sigreturn 139

// The kernel restores every register afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD ·counter(SB), R0
	MOVD $·increment(SB), R1
	MOVD $8, R2
	MOVD $SYS_write, R8
	SVC
	RET

TEXT restorer<>(SB), NOSPLIT|NOFRAME, $0
	MOVD $SYS_rt_sigreturn, R8
	SVC
	UNDEF

// func entries() (handler, restorer uintptr)
TEXT ·entries(SB), NOSPLIT, $0-16
	MOVD $handler<>(SB), R0
	MOVD R0, handler+0(FP)
	MOVD $restorer<>(SB), R0
	MOVD R0, restorer+8(FP)
	RET
