package localbuild

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// archiveOf takes entries such as "dir/", "file=text", "link->target" and "name=>first".
func archiveOf(t testing.TB, entries string) []byte {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for entry := range strings.FieldsSeq(entries) {
		name, text, _ := strings.Cut(entry, "=")
		header := tar.Header{Name: name, Size: int64(len(text))}
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header = tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
		} else if name, first, ok := strings.Cut(entry, "=>"); ok {
			header = tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first}
		}
		testbed.Check(t, archive.WriteHeader(&header))
		_, err := io.WriteString(archive, text[:header.Size])
		testbed.Check(t, err)
	}
	testbed.Check(t, archive.Close())
	return content.Bytes()
}

// flatten returns the one archive that has the effect of the layers.
func flatten(ctx context.Context, layers ...[]byte) ([]byte, error) {
	files := newTree()
	for _, content := range layers {
		if err := files.addArchive(ctx, func() (io.ReadSeekCloser, error) { return inMemory{bytes.NewReader(content)}, nil }, true); err != nil {
			return nil, err
		}
	}
	var flat bytes.Buffer
	err := newArchiveWriter(ctx, &flat).writeTree(files.root)
	return flat.Bytes(), err
}

func entriesOf(t testing.TB, content []byte) (entries []string) {
	archive := tar.NewReader(bytes.NewReader(content))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		text, err := io.ReadAll(archive)
		testbed.Check(t, err)
		entries = append(entries, header.Name+map[byte]string{tar.TypeReg: "=", tar.TypeSymlink: "->", tar.TypeLink: "=>"}[header.Typeflag]+header.Linkname+string(text))
	}
	return entries
}

func TestLayersOfABase(t *testing.T) {
	long := strings.Repeat("n", 200)
	for _, c := range []struct{ lower, upper, want string }{
		{"a=1 d/b=2", ".wh.a= .wh.d=", ""},
		{"d/old=1 d/sub/old=1", "d/sub/new=2 d/.wh..wh..opq=", "d/ d/sub/ d/sub/new=2"},
		{"a=1", "a=2 .wh.a=", "a=2"},
		{"d/a=1", "d=2", "d=2"},
		{"usr/bin/ bin->/usr/bin up->../../..", "bin/a=1 up/b=2 ../c=3", "b=2 bin->/usr/bin c=3 up->../../.. usr/ usr/bin/ usr/bin/a=1"},
		{"a=1 b=>a c=>a", "a=2", "a=2 b=1 c=>b"},
		{"a=odd " + long + "=2 z=3", "", "a=odd " + long + "=2 z=3"},
	} {
		flat, err := flatten(t.Context(), archiveOf(t, c.lower), archiveOf(t, c.upper))
		testbed.Check(t, err)
		if got := strings.Join(entriesOf(t, flat)[1:], " "); got != c.want {
			t.Errorf("%q over %q: got %q, want %q", c.upper, c.lower, got, c.want)
		}
	}
	for _, broken := range []string{"a->b b->a a/file=1", "a=1 a/b=2", "a=>missing", "d/ d/self=>d"} {
		if _, err := flatten(t.Context(), archiveOf(t, broken)); err == nil {
			t.Errorf("%q was taken", broken)
		}
	}
}

// Whatever a layer holds, no name that is sent to a sandbox leads upwards.
func FuzzLayer(f *testing.F) {
	f.Add(archiveOf(f, "up->../.. up/a=1 ../b=2 c=>b d/.wh..wh..opq= .wh.c="))
	f.Fuzz(func(t *testing.T, content []byte) {
		if bytes.Contains(content, []byte("GNU.sparse")) {
			t.Skip("a few bytes can stand for more than fits in memory")
		}
		flat, err := flatten(t.Context(), content)
		if err != nil {
			return
		}
		archive := tar.NewReader(bytes.NewReader(flat))
		for header, err := archive.Next(); err == nil; header, err = archive.Next() {
			if strings.HasPrefix(header.Name, "/") || slices.Contains(strings.Split(header.Name, "/"), "..") {
				t.Errorf("got the name %q", header.Name)
			}
		}
	})
}
