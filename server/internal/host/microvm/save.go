package microvm

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxDevicesBytes is far more than the state of 64 processors.
const maxDevicesBytes = 16 << 20

// saveMemory copies the file that QEMU has mapped, and lays over it the pages that the guest has
// changed. They are read from QEMU's process, because QEMU itself could only write out every page.
func (q *qemu) saveMemory(ctx context.Context, path string) (err error) {
	to, err := copySparse(ctx, path, q.from.memory)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	base, err := q.memoryAddress()
	if err != nil {
		return err
	}
	memory, err := os.Open(q.proc("mem"))
	if err != nil {
		return fmt.Errorf("read the machine's memory, which needs kernel.yama.ptrace_scope at 0 or 1: %w", err)
	}
	defer memory.Close()
	pagemap, err := os.Open(q.proc("pagemap"))
	if err != nil {
		return err
	}
	defer pagemap.Close()

	const pages, entryBytes = 256, 8 // a MiB at a time
	entries, content := make([]byte, pages*entryBytes), make([]byte, pages*pageBytes)
	isChanged := func(page int) bool {
		const present, swapped, ofFile = 1 << 63, 1 << 62, 1 << 61
		entry := binary.NativeEndian.Uint64(entries[page*entryBytes:])
		return entry&(present|swapped) != 0 && entry&ofFile == 0
	}
	for offset := int64(0); offset < q.from.shape.MemoryMiB<<20; offset += pages * pageBytes {
		if _, err := pagemap.ReadAt(entries, (base+offset)/pageBytes*entryBytes); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		for first := 0; first < pages; first++ {
			end := first
			for end < pages && isChanged(end) {
				end++
			}
			run, at := content[:(end-first)*pageBytes], offset+int64(first)*pageBytes
			if _, err := memory.ReadAt(run, base+at); err != nil {
				return err
			}
			if err := writePages(to, run, at); err != nil {
				return err
			}
			first = end
		}
	}
	return nil
}

// memoryAddress finds where QEMU has mapped the start of the memory file.
func (q *qemu) memoryAddress() (int64, error) {
	info, err := q.from.memory.Stat()
	if err != nil {
		return 0, err
	}
	maps, err := os.ReadFile(q.proc("maps"))
	if err != nil {
		return 0, err
	}
	inode := strconv.FormatUint(info.Sys().(*syscall.Stat_t).Ino, 10)
	for line := range strings.Lines(string(maps)) {
		// The fields are the range, the rights, the offset, the device and the inode.
		if fields := strings.Fields(line); len(fields) > 4 && fields[1] == "rw-p" && strings.Trim(fields[2], "0") == "" && fields[4] == inode {
			start, _, _ := strings.Cut(fields[0], "-")
			return strconv.ParseInt(start, 16, 64)
		}
	}
	return 0, errors.New("QEMU has not mapped the machine's memory")
}

// saveDisk copies the disk that the machine started from, and has QEMU write the guest's changes over that.
func (q *qemu) saveDisk(ctx context.Context, path string) (err error) {
	to, err := copySparse(ctx, path, q.from.disk)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	const name, set = "saved", 100
	type setID struct {
		ID int `json:"fdset-id"`
	}
	if err := q.monitor.call("add-fd", setID{set}, to, nil); err != nil {
		return err
	}
	// These undo what is set up here. If one fails, QEMU has gone or the step that it undoes has failed.
	defer func() { _ = q.monitor.run("remove-fd", setID{set}) }()
	defer func() { _ = q.monitor.run("blockdev-del", words{"node-name": name}) }()
	defer func() { _ = q.monitor.run("job-dismiss", words{"id": name}) }()
	if err := q.monitor.run("blockdev-add", words{"driver": "file", "node-name": name, "filename": fdsetPath(set), "locking": "off"}); err != nil {
		return err
	}
	type backup struct {
		Job         string `json:"job-id"`
		Device      string `json:"device"`
		Target      string `json:"target"`
		Sync        string `json:"sync"`
		AutoDismiss bool   `json:"auto-dismiss"`
	}
	if err := q.monitor.run("blockdev-backup", backup{Job: name, Device: changesDrive, Target: name, Sync: "top"}); err != nil {
		return err
	}
	return q.awaitJob(ctx, name)
}

// awaitJob returns once QEMU's one job has ended, which it hastens if ctx ends first.
func (q *qemu) awaitJob(ctx context.Context, name string) error {
	for cancelled := 0; cancelled < 1000; time.Sleep(2 * time.Millisecond) {
		var jobs []struct{ Status, Error string }
		switch err := q.monitor.call("query-jobs", none{}, nil, &jobs); {
		case err != nil:
			return err
		case len(jobs) != 1:
			return errors.New("QEMU has lost the copying of the disk")
		case jobs[0].Status == "concluded" && jobs[0].Error == "No space left on device":
			return fmt.Errorf("copy the disk: %w", unix.ENOSPC)
		case jobs[0].Status == "concluded" && jobs[0].Error != "":
			return errors.Join(ctx.Err(), errors.New("copy the disk: "+printable(jobs[0].Error)))
		case jobs[0].Status == "concluded":
			return nil
		case ctx.Err() != nil:
			cancelled++
			_ = q.monitor.run("job-cancel", words{"id": name}) // it may have been cancelled already
		}
	}
	return ctx.Err()
}

// saveDevices saves all but the memory. The command was made for Xen, and needs nothing of it.
func (q *qemu) saveDevices(path string) error {
	type arguments struct {
		Filename string `json:"filename"`
		Live     bool   `json:"live"`
	}
	if err := q.monitor.run("xen-save-devices-state", arguments{Filename: devicesFile}); err != nil {
		return err
	}
	// It is copied, so that QEMU has no hold on the snapshot's file.
	written := filepath.Join(q.scratch, devicesFile)
	defer os.Remove(written)
	file, err := os.OpenFile(written, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	state, err := io.ReadAll(io.LimitReader(file, maxDevicesBytes))
	if err != nil {
		return err
	}
	return os.WriteFile(path, state, 0o600)
}
