package rootdiff_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/rootdiff"
)

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return string(output)
}

func TestEveryKindOfChangeIsRestored(t *testing.T) {
	const (
		image = `mkdir -p gone/deep moved/deep redone tolink; for f in kept edited removed todir gone/deep/f moved/deep/f redone/old tolink/f; do echo $f > $f; done
			# Wait for the clock of ctimes to tick.
			touch ../a; until touch ../b; [ -n "$(find ../b -newer ../a)" ]; do :; done`
		changes = `echo other! > ../new; touch -r edited ../new; cp -p ../new edited; rm -r removed gone redone tolink todir; mv moved there
			mkdir redone todir; echo x > 'redone/.wh.a b'; ln -s /etc tolink; echo x > one; ln one two; chmod 4750 one; mkfifo pipe; echo x > "$(printf 'bad\377')"`
		listing = `find . -mindepth 1 ! -type d -printf '%p %y %m %n %s %l\n' -o -printf '%p %m\n' | sort; cat edited there/deep/f; find one -printf '%T@'`
	)
	source, target := t.TempDir(), t.TempDir()
	sh(t, source, image)
	sh(t, target, image)
	baseline, err := rootdiff.NewBaseline(source)
	sh(t, source, changes)
	var archive bytes.Buffer
	if err = errors.Join(err, rootdiff.Save(&archive, source, baseline)); err != nil {
		t.Fatal(err)
	}
	if err := rootdiff.Restore(bytes.NewReader(archive.Bytes()[:archive.Len()-4]), t.TempDir()); err == nil {
		t.Error("an archive that was cut short is accepted")
	}
	sh(t, target, "echo mark > kept")
	if err := rootdiff.Restore(&archive, target); err != nil {
		t.Fatal(err)
	}
	if got, want := sh(t, target, listing), sh(t, source, listing); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if sh(t, target, "cat kept") != "mark\n" {
		t.Error("a file that had not changed was saved")
	}
}

// Whatever the entries are, nothing beside the root changes.
func FuzzRestore(f *testing.F) {
	f.Add("link", "link/file", byte(tar.TypeReg))
	f.Add("link", "link", byte(tar.TypeReg))
	f.Add("link", "../beside/file", byte(tar.TypeReg))
	f.Add("link", "link/dir", byte(tar.TypeDir))
	f.Add("link", "hard", byte(tar.TypeLink))
	f.Fuzz(func(t *testing.T, link, name string, kind byte) {
		dir := t.TempDir()
		root, beside := filepath.Join(dir, "root"), filepath.Join(dir, "beside")
		sh(t, dir, "mkdir root beside; echo safe > beside/file")
		var archive bytes.Buffer
		packed := gzip.NewWriter(&archive)
		entries := tar.NewWriter(packed)
		for _, header := range []tar.Header{{Typeflag: tar.TypeSymlink, Name: link, Linkname: beside}, {Typeflag: kind, Name: name, Linkname: link + "/file"}} {
			header.Uid, header.Gid, header.Mode = os.Getuid(), os.Getgid(), 0o700
			_ = entries.WriteHeader(&header) // some cannot be written
		}
		_, _ = entries.Close(), packed.Close()
		_ = rootdiff.Restore(&archive, root)
		if got := strings.Join(strings.Fields(sh(t, dir, "ls -A . beside; cat beside/file; stat -c %h beside/file")), " "); got != ".: beside root beside: file safe 1" {
			t.Errorf("got %s", got)
		}
	})
}

func FuzzBaselineIsStoredExactly(f *testing.F) {
	f.Add(" two  words\n\xff", int64(-1))
	f.Fuzz(func(t *testing.T, name string, changed int64) {
		_, _ = rootdiff.ReadBaseline(strings.NewReader(name)) // anything may be refused, but nothing may panic
		want := rootdiff.Baseline{"etc": 1, strings.ReplaceAll(name, "\x00", ""): changed}
		var stored bytes.Buffer
		if err := want.Write(&stored); err != nil {
			t.Fatal(err)
		}
		if got, err := rootdiff.ReadBaseline(&stored); err != nil || !maps.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	})
}
