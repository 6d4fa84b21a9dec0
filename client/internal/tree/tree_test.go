package tree_test

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/tree"
)

func TestUnpackStaysInside(t *testing.T) {
	outside := t.TempDir()
	victim := filepath.Join(outside, "victim")
	if err := os.WriteFile(victim, []byte("kept"), 0o600); err != nil {
		t.Fatal(err)
	}
	file := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o4777} }
	link := func(kind byte, target string) tar.Header {
		return tar.Header{Name: "l", Typeflag: kind, Linkname: target}
	}
	for name, c := range map[string]struct {
		headers []tar.Header
		refused bool
	}{
		"dot dot":            {[]tar.Header{file("../victim")}, true},
		"absolute":           {[]tar.Header{file(victim)}, true},
		"through a link":     {[]tar.Header{link(tar.TypeSymlink, outside), file("l/victim")}, true},
		"mode through links": {[]tar.Header{link(tar.TypeSymlink, ".."), {Name: "l", Typeflag: tar.TypeDir, Mode: 0o777}}, true},
		"hard link":          {[]tar.Header{link(tar.TypeLink, "../victim")}, true},
		"over a link":        {[]tar.Header{link(tar.TypeSymlink, victim), file("l")}, false},
	} {
		var stream bytes.Buffer
		archive := tar.NewWriter(&stream)
		for _, header := range c.headers {
			if err := archive.WriteHeader(&header); err != nil {
				t.Fatal(err)
			}
		}
		archive.Close()
		dir := filepath.Join(outside, name)
		if err := tree.Unpack(&stream, dir, nil); (err != nil) != c.refused {
			t.Errorf("%s: %v", name, err)
		}
		if content, _ := os.ReadFile(victim); string(content) != "kept" {
			t.Fatalf("%s changed a file outside", name)
		}
		if info, err := os.Lstat(filepath.Join(dir, "l")); err == nil && info.Mode()&os.ModeSetuid != 0 {
			t.Errorf("%s made a setuid file", name)
		}
	}
}
