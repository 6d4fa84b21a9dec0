package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// owners has what unpacking under one id leaves out, by path: each owner other than root, and
// each mode that was changed. A sandbox with real accounts gets them back from it.
type owners map[string]*controlv1.FileOwner

// note records an entry that was unpacked with the given mode.
func (o owners) note(path string, header *tar.Header, unpacked fs.FileMode) {
	mode := header.FileInfo().Mode() & (fs.ModePerm | fs.ModeSticky | fs.ModeSetuid | fs.ModeSetgid)
	if header.Uid == 0 && header.Gid == 0 && mode == unpacked {
		delete(o, path) // an earlier layer may have had another owner there
		return
	}
	o[path] = &controlv1.FileOwner{Path: []byte(path), Uid: uint32(header.Uid), Gid: uint32(header.Gid), Mode: uint32(header.Mode) & 0o7777}
}

func (o owners) write(imageDir string) error {
	encoded, err := proto.Marshal(&controlv1.ImageOwners{Version: control.Version, Files: slices.Collect(maps.Values(o))})
	if err != nil {
		return err
	}
	return wholefile.Write(filepath.Join(imageDir, control.OwnersFile), bytes.NewReader(encoded), 0o644)
}

// hasOwners is false for an image that an earlier release has unpacked.
func hasOwners(imageDir string) bool {
	_, err := os.Lstat(filepath.Join(imageDir, control.OwnersFile))
	return err == nil
}

// addOwners unpacks such an image once more, aside, to learn its owners. Sandboxes may be
// running on it, so its own files are left alone.
func addOwners(ctx context.Context, imageDir string, image v1.Image, isRemote bool, progress func(provider.Progress)) error {
	scratch, err := os.MkdirTemp(imageDir, ".owners")
	if err != nil {
		return err
	}
	unpacked, err := unpackLayers(ctx, filepath.Join(scratch, control.TreeDir), image, isRemote, progress)
	if err == nil {
		err = unpacked.owners.write(imageDir)
	}
	return errors.Join(err, os.RemoveAll(scratch))
}

func readOwners(imageDir string) (owners, error) {
	encoded, err := os.ReadFile(filepath.Join(imageDir, control.OwnersFile))
	if err != nil {
		return nil, err
	}
	var listed controlv1.ImageOwners
	if err := proto.Unmarshal(encoded, &listed); err != nil || listed.GetVersion() != control.Version {
		return nil, errors.New("their list is damaged, or was written by a later release of abx")
	}
	all := owners{}
	for _, owner := range listed.GetFiles() {
		all[string(owner.GetPath())] = owner
	}
	return all, nil
}
