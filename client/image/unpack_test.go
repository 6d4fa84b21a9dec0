//go:build linux

package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// archive builds a layer from entries of the forms "dir/", "file=content",
// "symlink->target" and "hardlink=>target".
func archive(entries string) []byte {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	for entry := range strings.FieldsSeq(entries) {
		name, content, _ := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Mode: 0o4755, Size: int64(len(content))}
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header = &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header = &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
		} else if strings.HasSuffix(entry, "/") {
			header = &tar.Header{Typeflag: tar.TypeDir, Name: entry, Mode: 0o555}
		}
		if w.WriteHeader(header) == nil {
			_, _ = w.Write([]byte(content)[:header.Size])
		}
	}
	w.Close()
	return buffer.Bytes()
}

func listing(t *testing.T, root string) string {
	t.Helper()
	var entries []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(root, path)
		switch {
		case err != nil || name == ".":
		case entry.IsDir():
			entries = append(entries, name+"/")
		case entry.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(path)
			entries = append(entries, name+"->"+target)
		default:
			content, _ := os.ReadFile(path)
			entries = append(entries, fmt.Sprintf("%s=%s", name, content))
			if info, _ := entry.Info(); info.Mode() != 0o755 {
				t.Errorf("%s has the mode %v", name, info.Mode())
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(entries, " ")
}

// unpack applies layers beside a canary, and fails the test if anything but the tree changes.
func unpack(t *testing.T, layers string) (string, error) {
	t.Helper()
	base := t.TempDir()
	if err := os.WriteFile(base+"/canary", []byte("safe"), 0o755); err != nil {
		t.Fatal(err)
	}
	_ = os.Chmod(base+"/canary", 0o755)
	tree, err := newTree(base + "/tree")
	if err != nil {
		t.Fatal(err)
	}
	for layer := range strings.SplitSeq(strings.ReplaceAll(layers, "$BASE", base), "|") {
		if err == nil {
			err = tree.apply(bytes.NewReader(archive(layer)))
		}
	}
	tree.close()
	got := listing(t, base+"/tree")
	if os.RemoveAll(base+"/tree") != nil || listing(t, base) != "canary=safe" {
		t.Errorf("%q left %q outside its tree", layers, listing(t, base))
	}
	return got, err
}

var unpackCases = map[string]string{
	"a/ a/x=1 a/y=2 | a/.wh.x= a/y=3":             "a/ a/y=3",
	"a/b/x=1 a/y=2 | a/b/new=3 a/.wh..wh..opq=":   "a/ a/b/ a/b/new=3",
	"a/x=1 | a=file":                              "a=file",
	"a=file | a/ a/x=1":                           "a/ a/x=1",
	"a=1 | a=2 .wh.a=":                            "a=2",
	"a=1 b=>a | a=2":                              "a=2 b=1",
	"usr/bin/ bin->usr/bin | bin/sh=1 x=>bin/sh":  "bin->usr/bin usr/ usr/bin/ usr/bin/sh=1 x=1",
	"run/ var/run->/run | var/run/pid=1":          "run/ run/pid=1 var/ var/run->/run",
	"../canary=bad /abs=1":                        "abs=1 canary=bad",
	"up->.. up/canary=bad":                        "canary=bad up->..",
	"link->../canary | link=bad":                  "link=bad",
	"up->../.. | up/.wh.canary= up/.wh..wh..opq=": "",
	"a/x=1 | a/y=2 a->../.. a/canary=bad":         "a->../.. canary=bad",
}

func TestUnpack(t *testing.T) {
	for layers, want := range unpackCases {
		if got, err := unpack(t, layers); got != want || err != nil {
			t.Errorf("%q gives %q, want %q: %v", layers, got, want, err)
		}
	}
	for _, layers := range []string{"x=>../canary", "x=>$BASE/canary", "a->b b->a a/x=1", "a/.wh...=", "a=1 a/b=2"} {
		if got, err := unpack(t, layers); err == nil {
			t.Errorf("%q was accepted, and gives %q", layers, got)
		}
	}
	if _, err := unpack(t, "out->$BASE | out/canary=bad out/.wh.canary="); err != nil {
		t.Error(err)
	}
}

func FuzzUnpack(f *testing.F) {
	for layers := range unpackCases {
		f.Add(layers)
	}
	f.Fuzz(func(t *testing.T, layers string) {
		if len(layers) < 200 {
			_, _ = unpack(t, layers)
		}
	})
}
