package localbuild

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/contract"
)

// The store is the directory ABX_HOME/local/build. A build holds a shared lock on it, and a prune
// the only one. Each file appears whole, by a rename, so builds need no other lock.
const (
	storeDir = "build"
	// imagesDir has an OCI layout for each built image. Its layers are hard links into the cache.
	imagesDir = "images"
	// cacheDir is named for the version of its format. It has the directories below.
	cacheDir = "cache-v1"

	blobsDir  = "blobs"  // layers, by digest
	stepsDir  = "steps"  // the layer that each step has made, by the key of its inputs
	basesDir  = "bases"  // the configuration of each base image, by the key of its reference
	mountsDir = "mounts" // an archive for each cache mount
	draftsDir = "drafts" // files that are being written, or whose build was killed
)

type store struct {
	dir  string
	hold *os.File
}

func prepareStore(home string) (dir string, err error) {
	root, err := localstate.At(home)
	if err != nil {
		return "", err
	}
	if err := root.Prepare(); err != nil {
		return "", err
	}
	dir = filepath.Join(string(root), storeDir)
	return dir, os.MkdirAll(filepath.Join(dir, imagesDir), 0o700)
}

func openStore(ctx context.Context, home string) (*store, error) {
	dir, err := prepareStore(home)
	if err != nil {
		return nil, err
	}
	hold, err := localstate.Share(dir)
	for errors.Is(err, localstate.ErrBusy) { // by a prune
		if err := localstate.Wait(ctx); err != nil {
			return nil, err
		}
		hold, err = localstate.Share(dir)
	}
	if err != nil {
		return nil, err
	}
	s := &store{dir: dir, hold: hold}
	for _, name := range []string{blobsDir, stepsDir, basesDir, mountsDir, draftsDir} {
		if err := os.MkdirAll(s.path(name, ""), 0o700); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (s *store) close() { localstate.Release(s.hold) }

func (s *store) path(dir, name string) string { return filepath.Join(s.dir, cacheDir, dir, name) }

// blobPath takes only a digest that has been computed here, or validated.
func (s *store) blobPath(id digest.Digest) string { return s.path(blobsDir, id.Encoded()) }

func (s *store) mountPath(key string) string { return s.path(mountsDir, key+".tar") }

func (s *store) hasBlob(id digest.Digest) bool {
	if id.Validate() != nil {
		return false
	}
	_, err := os.Stat(s.blobPath(id))
	return err == nil
}

// keyOf returns a name for values that hold no pointers.
func keyOf(values ...any) string { return digest.FromString(fmt.Sprintf("%#v", values)).Encoded() }

type stepRecord struct {
	localstate.Versioned
	layer
}

// findLayer returns nil for a record that it cannot use, whose step then runs again.
func (s *store) findLayer(key string) *layer {
	record, err := localstate.ReadJSON[stepRecord](s.path(stepsDir, key+".json"))
	if err != nil || !s.hasBlob(record.Digest) {
		return nil
	}
	return &record.layer
}

func (s *store) keepLayer(key string, d *draft) (*layer, error) {
	record := stepRecord{localstate.Versioned{Version: localstate.Version}, layer{Digest: d.digester.Digest(), Created: now()}}
	if err := d.moveTo(s.blobPath(record.Digest)); err != nil {
		return nil, err
	}
	return &record.layer, localstate.WriteJSON(s.path(stepsDir, key+".json"), record)
}

// draft is a file that is being written.
type draft struct {
	file     *os.File
	buffer   *bufio.Writer
	digester digest.Digester
	size     int64
	isMoved  bool
}

func (s *store) newDraft() (*draft, error) {
	file, err := os.CreateTemp(s.path(draftsDir, ""), "")
	if err != nil {
		return nil, err
	}
	return &draft{file: file, buffer: bufio.NewWriterSize(file, bufferSize), digester: digest.SHA256.Digester()}, nil
}

func (d *draft) Write(p []byte) (int, error) {
	if d.size += int64(len(p)); d.size > maxBytes {
		return 0, errTooLarge
	}
	d.digester.Hash().Write(p)
	return d.buffer.Write(p)
}

func (d *draft) moveTo(name string) error {
	if err := d.buffer.Flush(); err != nil {
		return err
	}
	// After a power cut, a name must not vouch for content that never reached the disk.
	if err := d.file.Sync(); err != nil {
		return err
	}
	err := os.Rename(d.file.Name(), name)
	d.isMoved = err == nil
	return err
}

// discard removes the file, unless it has been moved.
func (d *draft) discard() {
	d.file.Close()
	if !d.isMoved {
		_ = os.Remove(d.file.Name()) // or a prune does
	}
}

func copyFileTo(to io.Writer, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

// Prune removes the cache, and the built images that none of the templates uses. It returns their paths.
func Prune(home string, templates catalog.Store) ([]string, error) {
	dir, err := prepareStore(home)
	if err != nil {
		return nil, err
	}
	hold, err := localstate.Seize(dir)
	if errors.Is(err, localstate.ErrBusy) {
		return nil, contract.ErrConflict.Errorf("a build is using the cache").Suggest("Prune when it has ended.")
	}
	if err != nil {
		return nil, err
	}
	defer localstate.Release(hold)
	images, err := os.ReadDir(filepath.Join(dir, imagesDir))
	if err != nil {
		return nil, err
	}
	entries, unused := templates.List(), []string{filepath.Join(dir, cacheDir)}
	for _, image := range images {
		// By name alone, since the home may be reached by more than one path.
		if !slices.ContainsFunc(entries, func(e catalog.Entry) bool { return filepath.Base(e.Layout) == image.Name() }) {
			unused = append(unused, filepath.Join(dir, imagesDir, image.Name()))
		}
	}
	removed := []string{}
	for _, name := range unused {
		if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := os.RemoveAll(name); err != nil {
			return removed, err
		}
		removed = append(removed, name)
	}
	return removed, nil
}
