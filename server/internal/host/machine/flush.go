package machine

import (
	"errors"
	"os"
)

// Flush writes files and directories out, so that they outlast a power cut.
func Flush(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
