#include "go_asm.h"
#include "textflag.h"

#define SYS_write 64
#define SYS_exit_group 94
#define SYS_rt_sigprocmask 135
#define SYS_getrlimit 163
#define SIG_SETMASK 2
#define RLIMIT_NOFILE 7

// MAKE makes the Call that r points to. Its result is in R0.
#define MAKE(r) \
	MOVD Call_Number(r), R8; \
	MOVD (Call_Args+0)(r), R0; \
	MOVD (Call_Args+8)(r), R1; \
	MOVD (Call_Args+16)(r), R2; \
	MOVD (Call_Args+24)(r), R3; \
	MOVD (Call_Args+32)(r), R4; \
	MOVD (Call_Args+40)(r), R5; \
	SVC

// SETMASK blocks the signals that R1 points to, and saves the old set where R2 points.
#define SETMASK \
	MOVD $SYS_rt_sigprocmask, R8; \
	MOVD $SIG_SETMASK, R0; \
	MOVD $8, R3; \
	SVC

// func Run(p *Program) int
TEXT ·Run(SB), NOSPLIT, $0-16
	BL runtime·entersyscall(SB)
	MOVD p+0(FP), R9
	ADD $Program_AllSignals, R9, R1
	ADD $Program_Mask, R9, R2
	SETMASK
	ADD $Program_Clone, R9, R10
	MAKE(R10)
	CBZ R0, child
	MOVD R0, ret+8(FP)
	ADD $Program_Mask, R9, R1
	MOVD $0, R2
	SETMASK
	BL runtime·exitsyscall(SB)
	RET

child:
	MOVD Program_Calls(R9), R10
	MOVD $0, R11 // the index of the call

next:
	MAKE(R10)
	CMN $4095, R0
	BCC succeeded
	MOVD Call_MayFail(R10), R1
	CBZ R1, failed

succeeded:
	ADD $Call__size, R10
	ADD $1, R11
	B next

failed:
	NEG R0, R0
	ADD $Program_Failure, R9, R1
	MOVD R11, Failure_Index(R1)
	MOVD R0, Failure_Errno(R1)
	MOVD Program_Report(R9), R0
	MOVD $Failure__size, R2
	MOVD $SYS_write, R8
	SVC

exit:
	MOVD $127, R0
	MOVD $SYS_exit_group, R8
	SVC
	B exit

// func getFileLimit(limit *[2]uint64)
TEXT ·getFileLimit(SB), NOSPLIT, $0-8
	MOVD $SYS_getrlimit, R8
	MOVD $RLIMIT_NOFILE, R0
	MOVD limit+0(FP), R1
	SVC
	RET
