package machine

import (
	"errors"

	"github.com/agent-sandbox-go/abx/contract"
)

// StartError gives a code to the error of a start, unless it has one.
func StartError(err error) *contract.Error {
	if coded, ok := errors.AsType[*contract.Error](err); ok {
		return coded
	}
	kind := contract.ErrSandboxCreation
	if errors.Is(contract.AsError(err), contract.ErrDiskFull) {
		kind = contract.ErrDiskFull
	}
	return kind.Errorf("cannot build a local sandbox: %w", err)
}
