// Command dist builds the release archives and their checksums in dist/.
//
//	make dist [PLATFORMS="linux/amd64 darwin/arm64"]
//
// Each archive has abx for its platform, and beside it the Linux abx-server of the same
// architecture, which the container providers put into sandboxes.
package main

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

var platforms = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64", "windows/arm64"}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(chosen []string) error {
	for _, platform := range chosen {
		if !slices.Contains(platforms, platform) {
			return fmt.Errorf("there is no platform %q: choose among %s", platform, strings.Join(platforms, " "))
		}
	}
	if len(chosen) == 0 {
		chosen = platforms
	}
	checkout, err := repo.Current()
	if err != nil {
		return err
	}
	version, err := checkout.Version()
	if err != nil {
		return err
	}
	if err := os.RemoveAll(checkout.Path("dist")); err != nil {
		return err
	}
	if err := os.Mkdir(checkout.Path("dist"), 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, platform := range chosen {
		name, sum, err := build(checkout, version, platform)
		if err != nil {
			return err
		}
		fmt.Println("dist/" + name)
		sums = fmt.Appendf(sums, "%x  %s\n", sum, name)
	}
	return os.WriteFile(checkout.Path("dist", "SHA256SUMS"), sums, 0o644)
}

// build writes one platform's archive, and returns its name and checksum.
func build(checkout repo.Checkout, version, platform string) (name string, sum []byte, err error) {
	system, arch, _ := strings.Cut(platform, "/")
	stage, err := os.MkdirTemp("", "abx-dist")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(stage)
	name = fmt.Sprintf("abx_%s_%s_%s", version, system, arch)
	if err := fill(checkout, filepath.Join(stage, name), system, arch); err != nil {
		return "", nil, err
	}
	pack, extension := packTar, ".tar.gz"
	if system == "windows" {
		pack, extension = packZip, ".zip"
	}
	archive, err := os.Create(checkout.Path("dist", name+extension))
	if err != nil {
		return "", nil, err
	}
	hash := sha256.New()
	err = pack(io.MultiWriter(archive, hash), os.DirFS(stage))
	return name + extension, hash.Sum(nil), errors.Join(err, archive.Close())
}

func fill(checkout repo.Checkout, dir, system, arch string) error {
	for program, system := range map[string]string{"./client/cmd/abx": system, "./server/cmd/abx-server": "linux"} {
		compile := checkout.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", dir+string(filepath.Separator), program)
		compile.Env = append(compile.Env, "GOOS="+system, "GOARCH="+arch)
		if _, err := repo.Output(compile); err != nil {
			return err
		}
	}
	for _, name := range []string{"LICENSE", "README.md"} {
		text, err := os.ReadFile(checkout.Path(name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func packTar(w io.Writer, files fs.FS) error {
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	if err := archive.AddFS(files); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return compressed.Close()
}

func packZip(w io.Writer, files fs.FS) error {
	archive := zip.NewWriter(w)
	if err := archive.AddFS(files); err != nil {
		return err
	}
	return archive.Close()
}
