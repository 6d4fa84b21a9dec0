package service

import (
	"bytes"
	"context"
	"io"

	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

// contentSearch looks for text in files of any size. A nil one matches every file.
type contentSearch struct{ wanted, buffer []byte }

func newContentSearch(wanted string) *contentSearch {
	if wanted == "" {
		return nil
	}
	return &contentSearch{[]byte(wanted), make([]byte, 2*len(wanted)+64<<10)}
}

// matches is false for a link, and for a file that cannot be read.
func (s *contentSearch) matches(ctx context.Context, path string) bool {
	if s == nil {
		return true
	}
	file, _, err := files.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	for kept := 0; ctx.Err() == nil; {
		n, err := io.ReadFull(file, s.buffer[kept:])
		if found := bytes.Contains(s.buffer[:kept+n], s.wanted); found || err != nil {
			return found
		}
		// The text may lie across two reads.
		kept = copy(s.buffer, s.buffer[len(s.buffer)-len(s.wanted)+1:])
	}
	return false
}
