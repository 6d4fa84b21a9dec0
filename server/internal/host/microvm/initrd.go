package microvm

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cavaliergopher/cpio"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// inMemory returns a nameless file. QEMU can open one again by its descriptor, whoever it runs as.
func inMemory(name string, fill func(io.Writer) error) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), name)
	if err := fill(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func copyFile(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

// writeInitrd writes the guest's initial file system: this program, and the modules that it needs
// to reach its disks. It is made at each boot, so the guest is always of the supervisor's release.
func writeInitrd(to io.Writer, systemDir string) error {
	archive := cpio.NewWriter(to)
	for _, dir := range []string{layout.RuntimeDir, layout.BinDir, vmlink.BootModulesDir} {
		if err := archive.WriteHeader(&cpio.Header{Name: strings.TrimPrefix(dir, "/"), Mode: cpio.TypeDir | 0o755}); err != nil {
			return err
		}
	}
	files := map[string]string{layout.ServerPath: stage.Self}
	modulesDir := filepath.Join(systemDir, control.BootModulesDir)
	modules, err := os.ReadDir(modulesDir)
	if err != nil {
		return err
	}
	for _, module := range modules {
		files[vmlink.BootModulesDir+"/"+module.Name()] = filepath.Join(modulesDir, module.Name())
	}
	for name, path := range files {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&cpio.Header{Name: strings.TrimPrefix(name, "/"), Mode: cpio.TypeReg | 0o755, Size: info.Size()}); err != nil {
			return err
		}
		if err := copyFile(archive, path); err != nil {
			return err
		}
	}
	return archive.Close()
}
