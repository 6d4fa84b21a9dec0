package contract_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
)

func ExampleError() {
	var err error = contract.ErrPathDenied.Errorf("/srv/id_rsa is denied")
	fmt.Println(err)
	fmt.Println(errors.Is(err, contract.ErrPolicyDenied), errors.Is(err, fs.ErrPermission), errors.Is(err, fs.ErrNotExist))
	// Output:
	// [E9002] /srv/id_rsa is denied
	//   Suggestion: Use another path, or change paths.deny in the policy.
	// true true false
}

func TestAsError(t *testing.T) {
	for cause, want := range map[error]contract.ErrorKind{
		&fs.PathError{Op: "write", Path: "a", Err: syscall.ENOSPC}: contract.ErrDiskFull,
		os.ErrNotExist:           contract.ErrFileNotFound,
		syscall.ELOOP:            contract.ErrFileOperation,
		context.DeadlineExceeded: contract.ErrTimeout,
		errors.New("other"):      contract.ErrUnknown,
	} {
		if got := contract.AsError(cause); got.Kind != want || !errors.Is(got, cause) {
			t.Errorf("%v became %s", cause, string(got.Kind))
		}
	}
}

func TestWrappedErrorHasOneSuggestion(t *testing.T) {
	err := contract.ErrSandboxCreation.Errorf("start: %w", contract.ErrDiskFull.Errorf("no space"))
	if err.Message != "start: no space" || strings.Count(err.Error(), "Suggestion") != 1 || !errors.Is(err, contract.ErrDiskFull) {
		t.Errorf("got %v", err)
	}
}
