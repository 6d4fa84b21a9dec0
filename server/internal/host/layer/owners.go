package layer

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
)

// nobody takes the files whose owner is beyond a sandbox's ids.
const nobody = 65534

// WithOwners returns a copy of an image's files in which each has its real owner and its
// set-id bits. An image is unpacked without those, under one id. The copy is made on first
// use, and stays in the image's directory.
func WithOwners(ctx context.Context, ids idmap.Map, imageDir string) (tree string, err error) {
	dir := filepath.Join(imageDir, fmt.Sprintf("%s%d-%d", control.OwnedImagePrefix, ids.Users.Subordinate, ids.Groups.Subordinate))
	tree = filepath.Join(dir, control.TreeDir)
	if _, err := os.Lstat(tree); err == nil {
		return tree, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Lstat(tree); err == nil {
		return tree, nil // another sandbox has made it meanwhile
	}

	if err := ids.WriteNote(dir); err != nil {
		return "", err
	}
	// An earlier attempt may have been killed halfway.
	if err := removeSubdirs(ids, dir); err != nil {
		return "", err
	}
	draft := tree + ".new"
	if err := makeTarget(ids, draft); err != nil {
		return "", err
	}
	_, err = ownJob.run(ctx, ids, draft, filepath.Join(imageDir, control.TreeDir), filepath.Join(imageDir, control.OwnersFile))
	if err != nil {
		_ = removeSubdirs(ids, dir) // or the next attempt does
		return "", err
	}
	// After a power cut, the name must not vouch for files that never reached the disk.
	if err := unix.Syncfs(int(lock.Fd())); err != nil {
		return "", err
	}
	return tree, os.Rename(draft, tree)
}

var ownJob = job{name: "__abx-own", work: func(files []int) (int64, error) {
	owners, err := readOwners(os.NewFile(uintptr(files[2]), control.OwnersFile))
	if err != nil {
		return 0, err
	}
	merger := tree.Merger{KeepsOwners: true, Adjust: func(path string, stat *unix.Stat_t) {
		owner := owners[path] // most files are root's, and are not listed
		stat.Uid, stat.Gid = min(owner.GetUid(), nobody), min(owner.GetGid(), nobody)
		if owner != nil {
			stat.Mode = stat.Mode&unix.S_IFMT | owner.GetMode()&0o7777
		}
	}}
	return 0, merger.Merge(files[0], files[1], tree.None, tree.None)
}}

func readOwners(file *os.File) (map[string]*controlv1.FileOwner, error) {
	encoded, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	var listed controlv1.ImageOwners
	if err := proto.Unmarshal(encoded, &listed); err != nil || listed.GetVersion() != control.Version {
		return nil, fmt.Errorf("the image's file %q is damaged, or was written by a later release of abx", control.OwnersFile)
	}
	owners := map[string]*controlv1.FileOwner{}
	for _, owner := range listed.GetFiles() {
		owners[string(owner.GetPath())] = owner
	}
	return owners, nil
}
