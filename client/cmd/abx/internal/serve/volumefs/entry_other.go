//go:build !linux

package volumefs

import (
	"os"

	"github.com/agent-sandbox-go/abx/contract"
)

func errNeedsLinux() error {
	return contract.ErrFeatureNotSupported.Errorf("the files of a volume can be reached only on Linux")
}

// Open fails, since only Linux has a provider that keeps volumes on this machine.
func Open(string) (*Tree, error) { return nil, errNeedsLinux() }

func describe(*os.Root, string, string) (Entry, error) { return Entry{}, errNeedsLinux() }

func apply(*os.Root, string, Attributes) error { return errNeedsLinux() }
