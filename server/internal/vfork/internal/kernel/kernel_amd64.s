#include "go_asm.h"
#include "textflag.h"

#define SYS_write 1
#define SYS_rt_sigprocmask 14
#define SYS_getrlimit 97
#define SYS_exit_group 231
#define SIG_SETMASK 2
#define RLIMIT_NOFILE 7

// MAKE makes the Call that r points to. Its result is in AX.
#define MAKE(r) \
	MOVQ Call_Number(r), AX; \
	MOVQ (Call_Args+0)(r), DI; \
	MOVQ (Call_Args+8)(r), SI; \
	MOVQ (Call_Args+16)(r), DX; \
	MOVQ (Call_Args+24)(r), R10; \
	MOVQ (Call_Args+32)(r), R8; \
	MOVQ (Call_Args+40)(r), R9; \
	SYSCALL

// SETMASK blocks the signals that SI points to, and saves the old set where DX points.
#define SETMASK \
	MOVQ $SYS_rt_sigprocmask, AX; \
	MOVQ $SIG_SETMASK, DI; \
	MOVQ $8, R10; \
	SYSCALL

// func Run(p *Program) int
TEXT ·Run(SB), NOSPLIT, $0-16
	CALL runtime·entersyscall(SB)
	MOVQ p+0(FP), R12
	LEAQ Program_AllSignals(R12), SI
	LEAQ Program_Mask(R12), DX
	SETMASK
	LEAQ Program_Clone(R12), BX
	MAKE(BX)
	TESTQ AX, AX
	JEQ child
	MOVQ AX, ret+8(FP)
	LEAQ Program_Mask(R12), SI
	XORQ DX, DX
	SETMASK
	CALL runtime·exitsyscall(SB)
	RET

child:
	MOVQ Program_Calls(R12), BX
	XORQ R13, R13 // the index of the call

next:
	MAKE(BX)
	CMPQ AX, $-4095
	JCS succeeded
	CMPQ Call_MayFail(BX), $0
	JEQ failed

succeeded:
	ADDQ $Call__size, BX
	INCQ R13
	JMP next

failed:
	NEGQ AX
	LEAQ Program_Failure(R12), SI
	MOVQ R13, Failure_Index(SI)
	MOVQ AX, Failure_Errno(SI)
	MOVQ Program_Report(R12), DI
	MOVQ $Failure__size, DX
	MOVQ $SYS_write, AX
	SYSCALL

exit:
	MOVQ $127, DI
	MOVQ $SYS_exit_group, AX
	SYSCALL
	JMP exit

// func getFileLimit(limit *[2]uint64)
TEXT ·getFileLimit(SB), NOSPLIT, $0-8
	MOVQ $SYS_getrlimit, AX
	MOVQ $RLIMIT_NOFILE, DI
	MOVQ limit+0(FP), SI
	SYSCALL
	RET
