//go:build !linux

package localstate

import (
	"os"
	"runtime"

	"github.com/agent-sandbox-go/abx/contract"
)

// Supported returns a coded error where local sandboxes cannot run.
func Supported() error {
	return contract.ErrFeatureNotSupported.Errorf("local sandboxes need Linux, and this is %s", runtime.GOOS).
		Suggest("Use the docker provider (ABX_PROVIDER=docker).")
}

// Flush writes out the file system that a locked directory is on.
func Flush(*os.File) error { return Supported() }

// Release lets go of a lock.
func Release(held *os.File) { held.Close() }

func makePrivate(string) error            { return Supported() }
func lock(string, bool) (*os.File, error) { return nil, Supported() }
func hasOtherNames(string) bool           { return false }

// Inode is never reached, since no image is unpacked here.
func Inode(os.FileInfo) (number, names uint64) { return 0, 1 }
