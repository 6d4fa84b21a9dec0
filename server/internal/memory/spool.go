package memory

import (
	"context"
	"os"
)

// Spool collects bytes for a reply that is sent later. They stay in memory while the
// call's lease allows, and then move to a temporary file that has no name.
type Spool struct {
	lease *Lease
	data  []byte
	file  *os.File
	size  int
}

// NewSpool returns an empty spool for the call of ctx. The caller must close it.
func NewSpool(ctx context.Context) *Spool { return &Spool{lease: From(ctx)} }

// Len returns how many bytes the spool has.
func (s *Spool) Len() int { return s.size }

// Write adds data. After an error, such as a full disk, the spool keeps what it had.
func (s *Spool) Write(data []byte) (int, error) {
	if size := s.size + len(data); s.file == nil && size > cap(s.data) {
		// Left to itself, append would copy a long output dozens of times.
		if s.lease.TryGrow(int64(2*size - cap(s.data))) {
			s.data = append(make([]byte, 0, 2*size), s.data...)
		} else if err := s.spill(); err != nil {
			return 0, err
		}
	}
	if s.file == nil {
		s.data = append(s.data, data...)
	} else if _, err := s.file.Write(data); err != nil {
		return 0, err
	}
	s.size += len(data)
	return len(data), nil
}

func (s *Spool) spill() error {
	file, err := os.CreateTemp("", "abx-spool-")
	if err != nil {
		return err
	}
	_ = os.Remove(file.Name()) // It was made a moment ago.
	if _, err := file.Write(s.data); err != nil {
		file.Close()
		return err
	}
	s.lease.Shrink(int64(cap(s.data)))
	s.file, s.data = file, nil
	return nil
}

// Bytes returns the content. The caller first grows its lease by [Spool.Len].
func (s *Spool) Bytes() ([]byte, error) {
	if s.file == nil {
		return s.data, nil
	}
	data := make([]byte, s.size)
	_, err := s.file.ReadAt(data, 0)
	return data, err
}

// Close frees the temporary file.
func (s *Spool) Close() {
	if s.file != nil {
		s.file.Close()
	}
}
