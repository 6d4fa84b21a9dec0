package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
)

// The files of a snapshot, beside control.RootDisk and control.ModulesDisk. Those two are further
// names of files that many share, so a snapshot needs nothing outside its directory.
const (
	// memoryFile and diskFile are plain images, with holes for zeros.
	memoryFile = "memory"
	diskFile   = "disk"
	// devicesFile is QEMU's state of the processors and the devices.
	devicesFile = "devices"
	egressFile  = "egress.json"
	// shapeFile is written last.
	shapeFile = "machine.json"
)

var snapshotFiles = []string{memoryFile, diskFile, devicesFile, egressFile, control.RootDisk, control.ModulesDisk, shapeFile}

var errDropped = errors.New("it was paused without its memory")

// snapshot is one that has been opened, and so can no longer be taken away.
type snapshot struct {
	shape        shape
	memory, disk *os.File
	// devices is nil for a machine that is to boot.
	devices *os.File
	egress  []byte
	// lack is the error of a part that only the processes need, and that could not be opened.
	lack error
}

// openSnapshot also links the two shared disks into the sandbox's directory, for its own snapshots.
func openSnapshot(dir, sandboxDir string) (*snapshot, error) {
	s := &snapshot{}
	encoded, err := os.ReadFile(filepath.Join(dir, shapeFile))
	if err == nil {
		err = json.Unmarshal(encoded, &s.shape)
	}
	if err == nil && s.shape.Version != formatVersion {
		return nil, contract.ErrProvider.Errorf("%s has format version %d, and this abx reads version %d", dir, s.shape.Version, formatVersion).
			Suggest("Use the release of abx that wrote it.")
	}
	if err == nil {
		s.disk, err = os.Open(filepath.Join(dir, diskFile))
	}
	for _, name := range []string{control.RootDisk, control.ModulesDisk} {
		if err == nil {
			err = replaceLink(filepath.Join(dir, name), filepath.Join(sandboxDir, name))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the snapshot: %w", err)
	}
	var memoryErr, devicesErr, egressErr error
	s.memory, memoryErr = os.Open(filepath.Join(dir, memoryFile))
	s.devices, devicesErr = os.Open(filepath.Join(dir, devicesFile))
	s.egress, egressErr = os.ReadFile(filepath.Join(dir, egressFile))
	if s.lack = errors.Join(memoryErr, devicesErr, egressErr); s.lack == nil {
		if info, err := s.memory.Stat(); err == nil && info.Size() == 0 {
			s.lack = errDropped
		} else if err != nil || info.Size() != s.shape.MemoryMiB<<20 {
			s.lack = errors.New("its memory has been cut short")
		}
	}
	return s, nil
}

func (s *snapshot) isWhole() bool { return s.lack == nil }

// close lets go of the files, and so of their room on the disk if they have been removed.
func (s *snapshot) close() {
	for _, file := range []*os.File{s.memory, s.disk, s.devices} {
		file.Close() // which does nothing for nil
	}
}

// save writes a snapshot of a machine that is paused.
func (v *vm) save(ctx context.Context, q *qemu, dir string) error {
	if v.isPausedInStall {
		return errStalled
	}
	remembered, err := v.config.Egress.Remember()
	if err != nil {
		return err
	}
	saved := q.from.shape
	saved.QEMU = q.monitor.version
	encoded, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	memory := make(chan error, 1)
	go func() { memory <- q.saveMemory(ctx, in(memoryFile)) }()
	err = q.saveDisk(ctx, in(diskFile))
	if err == nil {
		err = q.saveDevices(in(devicesFile))
	}
	if err := errors.Join(err, <-memory); err != nil {
		return q.explain(err)
	}
	own := v.config.Description.GetDir()
	err = errors.Join(
		os.WriteFile(in(egressFile), remembered, 0o600),
		os.Link(filepath.Join(own, control.RootDisk), in(control.RootDisk)), os.Link(filepath.Join(own, control.ModulesDisk), in(control.ModulesDisk)),
		os.WriteFile(in(shapeFile), encoded, 0o600),
	)
	if err != nil {
		return err
	}
	return machine.Flush(in(memoryFile), in(diskFile), in(devicesFile), in(egressFile), in(shapeFile), dir, filepath.Dir(dir))
}

// linkSnapshot copies a snapshot by giving its files further names, since they never change.
func linkSnapshot(from, to string) error {
	for _, name := range snapshotFiles {
		if err := replaceLink(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return machine.Flush(to, filepath.Dir(to))
}

func replaceLink(file, name string) error {
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Link(file, name)
}

// blankFile returns a nameless file of zeros, open for reading, after prepare has had its path.
func blankFile(dir string, size int64, prepare func(path string) error) (*os.File, error) {
	file, err := os.CreateTemp(dir, "blank")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(file.Truncate(size), file.Close()); err != nil {
		return nil, err
	}
	if err := prepare(file.Name()); err != nil {
		return nil, err
	}
	return os.Open(file.Name())
}
