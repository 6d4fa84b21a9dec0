// Package imagesource finds the image that a reference names: in a registry, a file or Docker.
// Package image describes the references.
package imagesource

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/agent-sandbox-go/abx/contract"
)

// Source is where a reference leads.
type Source struct {
	// Name is for people, and Key is the same for all spellings of it.
	Name, Key string
	// Stamp changes when a local source does.
	Stamp    string
	IsRemote bool
	// Open may keep temporary data in the directory scratch, until done is called.
	Open func(ctx context.Context, scratch string) (image v1.Image, done func(), err error)
}

func platform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

// Parse fetches nothing yet. A relative path starts at dir, or if that is "" at the work directory.
func Parse(ctx context.Context, reference, dir string) (*Source, error) {
	reference = strings.TrimSpace(reference)
	switch scheme, rest, _ := strings.Cut(reference, ":"); {
	case scheme == "oci" || scheme == "docker-archive":
		return fileSource(rest, dir)
	case scheme == "docker-daemon":
		return daemonSource(ctx, rest)
	case strings.HasPrefix(reference, ".") || filepath.IsAbs(reference):
		return fileSource(reference, dir)
	}
	parsed, err := name.ParseReference(strings.TrimPrefix(reference, "docker://"))
	if err != nil {
		return nil, contract.ErrInvalidArgument.Errorf("%q is not an image reference", reference).
			Suggest("Write a lower-case NAME[:TAG], or a path that begins with ./ or /.")
	}
	return &Source{Name: reference, Key: parsed.Name(), IsRemote: true, Open: func(ctx context.Context, _ string) (v1.Image, func(), error) {
		image, err := remote.Image(parsed, remote.WithContext(ctx), remote.WithPlatform(platform()), remote.WithAuthFromKeychain(authn.DefaultKeychain))
		return image, func() {}, err
	}}, nil
}

func fileSource(path, dir string) (*Source, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, contract.AsError(err)
	}
	s := &Source{Name: path, Key: path, Open: func(context.Context, string) (v1.Image, func(), error) {
		image, err := tarball.Image(func() (io.ReadCloser, error) { return openArchive(path) }, nil)
		return image, func() {}, err
	}}
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		info, err = os.Stat(filepath.Join(path, "index.json"))
		s.Open = func(context.Context, string) (v1.Image, func(), error) {
			image, err := fromLayout(path)
			return image, func() {}, err
		}
	}
	if err != nil {
		return nil, contract.ErrTemplateNotFound.Errorf("there is no image at %s: %w", path, err).
			Suggest("Name an OCI layout, or a file that `docker save` wrote.")
	}
	s.Stamp = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	return s, nil
}

func openArchive(path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	magic := make([]byte, 2)
	if _, _ = file.ReadAt(magic, 0); string(magic) != "\x1f\x8b" {
		return file, nil
	}
	plain, err := gzip.NewReader(bufio.NewReader(file))
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{plain, file}, nil
}

func fromLayout(dir string) (v1.Image, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	fits := func(d v1.Descriptor) bool { return d.Platform == nil || d.Platform.Satisfies(platform()) }
	// A build for several platforms puts its own index inside the layout's.
	for range 4 {
		images, err := partial.FindImages(index, fits)
		if err != nil {
			return nil, err
		}
		inner, err := partial.FindIndexes(index, fits)
		switch {
		case err != nil:
			return nil, err
		case len(images)+len(inner) != 1:
			return nil, fmt.Errorf("the layout has %d images for linux/%s, and must have one", len(images)+len(inner), runtime.GOARCH)
		case len(images) == 1:
			return images[0], nil
		}
		index = inner[0]
	}
	return nil, errors.New("the layout's indexes are nested more than 4 deep")
}

// daemonSource runs the docker command, which knows the user's contexts and credentials.
func daemonSource(ctx context.Context, tag string) (*Source, error) {
	var id bytes.Buffer
	if err := docker(ctx, &id, "image", "inspect", "--format", "{{.Id}}", "--", tag); err != nil {
		return nil, contract.ErrTemplateNotFound.Errorf("cannot find %s in Docker: %w", tag, err).
			Suggest("Check that `docker images` lists it.")
	}
	s := &Source{Name: "docker-daemon:" + tag, Key: "docker-daemon:" + tag, Stamp: strings.TrimSpace(id.String())}
	s.Open = func(ctx context.Context, scratch string) (v1.Image, func(), error) {
		saved, err := os.CreateTemp(scratch, "save")
		if err != nil {
			return nil, nil, err
		}
		// Without a name, it cannot outlast this process.
		if err := os.Remove(saved.Name()); err != nil {
			return nil, nil, errors.Join(err, saved.Close())
		}
		if err := docker(ctx, saved, "save", "--", s.Stamp); err != nil {
			return nil, nil, errors.Join(err, saved.Close())
		}
		image, err := tarball.ImageFromPath(fmt.Sprint("/proc/self/fd/", saved.Fd()), nil)
		if err != nil {
			return nil, nil, errors.Join(err, saved.Close())
		}
		return image, func() { saved.Close() }, nil
	}
	return s, nil
}

func docker(ctx context.Context, stdout io.Writer, args ...string) error {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("docker %s: %w %s", args[0], err, strings.TrimSpace(stderr.String()))
	}
	return nil
}
