package tree_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/internal/tree"
)

func archiveOf(t *testing.T, headers ...*tar.Header) []byte {
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	for _, header := range headers {
		testbed.Check(t, archive.WriteHeader(header))
	}
	testbed.Check(t, archive.Close())
	return stream.Bytes()
}

// Each step along a path allocates, so allocations count the work without a clock.
func TestWorkGrowsInStepWithDepth(t *testing.T) {
	work := func(depth int) float64 {
		var headers []*tar.Header
		for level := range depth {
			dir := strings.Repeat("d/", level+1)
			headers = append(headers, &tar.Header{Name: dir, Typeflag: tar.TypeDir, Mode: 0o755}, &tar.Header{Name: dir + "f", Typeflag: tar.TypeReg, Mode: 0o644})
		}
		stream, dir := archiveOf(t, headers...), t.TempDir()
		return testing.AllocsPerRun(1, func() { testbed.Check(t, tree.Unpack(bytes.NewReader(stream), dir, []string{"*.log"})) })
	}
	if shallow, deep := work(50), work(200); deep > 6*shallow {
		t.Errorf("four times the depth took %.1f times the work", deep/shallow)
	}
}

func TestUnpackInAnyOrder(t *testing.T) {
	dir := t.TempDir()
	file := func(name string) *tar.Header { return &tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644} }
	testbed.Check(t, tree.Unpack(bytes.NewReader(archiveOf(t,
		&tar.Header{Name: "locked/", Typeflag: tar.TypeDir, Mode: 0o500},
		file("a/b/first"), file("ab/skip/inside"), file("ab/second"), file("locked/late"),
		&tar.Header{Name: "a/b/up", Typeflag: tar.TypeSymlink, Linkname: "../../ab"}, file("a/b/up/linked"),
	)), dir, []string{"skip"}))
	defer func() { testbed.Check(t, os.Chmod(filepath.Join(dir, "locked"), 0o700)) }()
	var found []string
	testbed.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			found = append(found, name)
		}
		return err
	}))
	locked, err := os.Stat(filepath.Join(dir, "locked"))
	testbed.Check(t, err)
	if got := strings.Join(found, " "); got != "a/b/first ab/linked ab/second locked/late" || locked.Mode().Perm() != 0o500 {
		t.Errorf("got %s, and the mode %v", got, locked.Mode())
	}
}
