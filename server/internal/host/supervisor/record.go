package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
)

// recordSlack is more than a record can grow by, and keeps the padding's length in one byte.
const recordSlack = 64

// recordFile is the file by which other processes find the sandbox. Its methods are safe
// for concurrent use.
//
// The file is padded to one length for its whole life. On a full disk it can then be
// overwritten where it lies, so a sandbox can still be resumed and extended.
type recordFile struct {
	path string
	size int
	// isDurable is for a sandbox that may outlast a restart of the host.
	isDurable bool

	mu        sync.Mutex
	current   *controlv1.LocalRecord // replaced, never changed
	withdrawn bool
}

func createRecord(dir string, record *controlv1.LocalRecord, isDurable bool) (*recordFile, error) {
	f := &recordFile{path: filepath.Join(dir, control.RecordFile), size: proto.Size(record) + recordSlack, current: record, isDurable: isDurable}
	if earlier, err := os.Stat(f.path); err == nil { // that of a paused sandbox, which is being taken over
		f.size = int(earlier.Size())
	}
	return f, f.store(record)
}

func (f *recordFile) get() *controlv1.LocalRecord {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// update changes the record, on disk first.
func (f *recordFile) update(change func(*controlv1.LocalRecord)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.withdrawn {
		return fs.ErrClosed
	}
	record := proto.CloneOf(f.current)
	change(record)
	if err := f.store(record); err != nil {
		return err
	}
	f.current = record
	if f.isDurable {
		return machine.Flush(f.path, filepath.Dir(f.path))
	}
	return nil
}

func (f *recordFile) store(record *controlv1.LocalRecord) error {
	encoded, err := f.encode(record)
	if err != nil {
		return err
	}
	err = f.replace(encoded)
	if (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) && f.overwrite(encoded) == nil {
		return nil
	}
	return err
}

// withdraw removes the file for good.
func (f *recordFile) withdraw() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.withdrawn = true
	_ = os.Remove(f.path) // if this fails, so does removing the directory, which is reported
}

func (f *recordFile) encode(record *controlv1.LocalRecord) ([]byte, error) {
	const tagAndLength = 2
	record.Padding = nil
	if proto.Size(record)+tagAndLength >= f.size { // a warning has been added
		f.size = proto.Size(record) + recordSlack
	}
	record.Padding = make([]byte, f.size-proto.Size(record)-tagAndLength)
	return proto.Marshal(record)
}

func (f *recordFile) replace(encoded []byte) error {
	if err := os.WriteFile(f.path+".new", encoded, 0o600); err != nil {
		return err
	}
	// A rename over a file makes ext4 write the new one to the disk at once, and an exchange does not.
	// That fails for the first record, and on a file system that has no exchange.
	if !f.isDurable && unix.Renameat2(unix.AT_FDCWD, f.path+".new", unix.AT_FDCWD, f.path, unix.RENAME_EXCHANGE) == nil {
		return os.Remove(f.path + ".new")
	}
	return os.Rename(f.path+".new", f.path)
}

func (f *recordFile) overwrite(encoded []byte) error {
	file, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(encoded)
	return errors.Join(err, file.Close())
}
