package wholefile

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// tryLock gives errors.ErrUnsupported on a file system without locks.
func tryLock(file *os.File) error {
	// A lock here also keeps other handles from writing, so it is on a byte far past the end.
	place := windows.Overlapped{OffsetHigh: math.MaxInt32}
	err := windows.LockFileEx(windows.Handle(file.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &place)
	if err != nil && !errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return errors.ErrUnsupported
	}
	return err
}
