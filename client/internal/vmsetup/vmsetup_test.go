package vmsetup

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

var check = testbed.Check

func imageOf(version string) []byte {
	image := make([]byte, 0x300)
	copy(image[0x202:], "HdrS")
	image[0x20f] = 1 // the version is at 0x200 + 0x100
	return append(image, version...)
}

func TestBadKernelsAreNamed(t *testing.T) {
	dir := t.TempDir()
	check(t, os.MkdirAll(dir+"/lib/modules/6.2-empty", 0o755))
	check(t, os.Mkdir(dir+"/boot", 0o755))
	for want, content := range map[string][]byte{
		"neither a Debian package nor a Linux kernel": []byte("text"),
		"unpack the kernel's package":                 []byte("!<arch>\ncut short"),
		"the kernel 6.1-none has no modules":          imageOf("6.1-none (builder)"),
		"lacks the modules virtio_mmio":               imageOf("6.2-empty #1"),
	} {
		check(t, os.WriteFile(dir+"/boot/file", content, 0o644))
		_, err := build(t.Context(), t.TempDir(), "", Options{Kernel: dir + "/boot/file", Progress: func(provider.Progress) {}})
		testbed.ExpectError(t, err, contract.ErrInvalidArgument, want)
	}
}

func TestModulesLoadAfterWhatTheyNeed(t *testing.T) {
	all := modules{
		"fs": {path: "fs", needs: []string{"sums", "built_in"}, aliases: []string{"fs_x"}}, "built_in": {},
		"sums": {path: "sums", wants: []string{"crc"}, needs: []string{"fs"}}, "fast_crc": {path: "fast_crc", aliases: []string{"crc"}},
	}
	if lines := strings.Split(all.index(), "\n"); !slices.Contains(lines, "fs_x fast_crc sums fs") || !slices.Contains(lines, "built_in ") {
		t.Errorf("the index is %q", lines)
	}
}

func TestCompressedModules(t *testing.T) {
	for extension, compress := range map[string]func(io.Writer) (io.WriteCloser, error){
		".gz":  func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
		".xz":  func(w io.Writer) (io.WriteCloser, error) { return xz.NewWriter(w) },
		".zst": func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) },
	} {
		var stored bytes.Buffer
		writer, err := compress(&stored)
		check(t, err)
		_, err = io.WriteString(writer, "module")
		m := module{path: filepath.Join(t.TempDir(), "m.ko"+extension)}
		check(t, errors.Join(err, writer.Close()))
		check(t, os.WriteFile(m.path, stored.Bytes(), 0o644))
		if content, err := m.read(); string(content) != "module" {
			t.Errorf("%s gave %q, %v", extension, content, err)
		}
	}
}

// A release becomes part of a path.
func FuzzRelease(f *testing.F) {
	f.Add(imageOf("6.1.0-30-amd64 (builder)"))
	f.Add(imageOf("../../etc x"))
	f.Fuzz(func(t *testing.T, image []byte) {
		if release := releaseOf(image); strings.ContainsAny(release, "/\x00 ") || len(release) > 64 {
			t.Errorf("got %q", release)
		}
	})
}
