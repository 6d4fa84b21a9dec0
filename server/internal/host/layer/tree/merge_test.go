package tree_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
)

func merge(t *testing.T, to, from string) error {
	toFD, toErr := tree.OpenDir(unix.AT_FDCWD, to)
	fromFD, fromErr := tree.OpenDir(unix.AT_FDCWD, from)
	if err := errors.Join(toErr, fromErr); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(toFD)
	defer unix.Close(fromFD)
	return tree.Merger{Copiers: 3}.Merge(toFD, fromFD, tree.None, tree.None)
}

func TestLargeFilesAreWholeWhenMergeReturns(t *testing.T) {
	from, to, then := t.TempDir(), t.TempDir(), time.Unix(1e9, 5)
	content := func(n int) []byte { return bytes.Repeat([]byte{byte(n + 1)}, n*20_000) }
	for n := range 20 {
		name := filepath.Join(from, fmt.Sprint(n))
		if err := errors.Join(os.WriteFile(name, content(n), 0o500), os.Chtimes(name, then, then), os.Link(name, name+"-too")); err != nil {
			t.Fatal(err)
		}
	}
	if err := merge(t, to, from); err != nil {
		t.Fatal(err)
	}
	for n := range 20 {
		name := filepath.Join(to, fmt.Sprint(n))
		info, statErr := os.Stat(name)
		twin, twinErr := os.Stat(name + "-too")
		got, err := os.ReadFile(name)
		if err := errors.Join(statErr, twinErr, err); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(got, content(n)) || info.Mode() != 0o500 || !info.ModTime().Equal(then) || !os.SameFile(info, twin) {
			t.Errorf("file %d has %d bytes, mode %v and time %v", n, len(got), info.Mode(), info.ModTime())
		}
	}
}

func TestFailureOfALargeFileIsReported(t *testing.T) {
	from := t.TempDir()
	var limit unix.Rlimit
	if err := errors.Join(os.WriteFile(from+"/large", bytes.Repeat([]byte{1}, 2<<20), 0o600), unix.Getrlimit(unix.RLIMIT_FSIZE, &limit)); err != nil {
		t.Fatal(err)
	}
	signal.Ignore(unix.SIGXFSZ)
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 20, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	err := merge(t, t.TempDir(), from)
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	if !errors.Is(err, unix.EFBIG) || !strings.HasPrefix(err.Error(), "save /large") {
		t.Errorf("got %v", err)
	}
}
