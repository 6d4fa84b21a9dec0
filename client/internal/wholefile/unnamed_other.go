//go:build !linux

package wholefile

import (
	"io"
	"io/fs"
	"os"
)

func writeUnnamed(*os.Root, string, io.Reader, fs.FileMode) error { return errNeedsName }
