package image

import (
	"archive/tar"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/vmdisk"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// manyNames is the number of hard links past which a file's further names become symbolic links.
// The disk's writer has no hard links, and BusyBox alone would be copied four hundred times.
const manyNames = 4

// imageDisk returns an image as a virtual machine's disk, which it makes on first use.
func imageDisk(ctx context.Context, imageDir string, progress func(provider.Progress)) (string, error) {
	path, tree := filepath.Join(imageDir, control.RootDisk), filepath.Join(imageDir, control.TreeDir)
	lock, err := localstate.Seize(tree)
	for errors.Is(err, localstate.ErrBusy) {
		if err = localstate.Wait(ctx); err == nil {
			lock, err = localstate.Seize(tree)
		}
	}
	if err != nil {
		return "", contract.AsError(err)
	}
	defer localstate.Release(lock)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	listed, err := readOwners(imageDir)
	if err != nil {
		return "", contract.ErrProvider.Errorf("read the owners of the image's files: %w", err).Suggest("Pull the image again.")
	}
	if progress != nil {
		progress(provider.Progress{Step: "making the image's disk"})
	}
	err = vmdisk.Write(path, func(disk vmdisk.Disk) error {
		c := converter{disk: disk, tree: tree, owners: listed, firstNames: map[uint64]string{}}
		return filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
			if err := errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			return c.add(path, entry)
		})
	})
	if err != nil {
		return "", contract.AsError(err)
	}
	return path, nil
}

// converter copies an unpacked image to a disk, and gives its files their owners back.
type converter struct {
	disk       vmdisk.Disk
	tree       string
	owners     owners
	firstNames map[uint64]string // by inode
}

func (c converter) add(path string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	name := "/" + path[min(len(c.tree)+1, len(path)):]
	inode, names := localstate.Inode(info)
	switch first := c.firstNames[inode]; {
	case info.IsDir():
		err = c.disk.Mkdir(name, 0)
	case info.Mode()&fs.ModeSymlink != 0:
		var target string
		if target, err = os.Readlink(path); err == nil {
			err = c.disk.Symlink(target, name)
		}
	case !info.Mode().IsRegular():
		return nil
	case first != "":
		return c.disk.Symlink(first, name)
	default:
		if names > manyNames {
			c.firstNames[inode] = name
		}
		err = c.copy(name, path, info.Mode())
	}
	if err != nil {
		return err
	}
	mode, owner := info.Mode(), c.owners[name[1:]]
	if owner != nil {
		mode = (&tar.Header{Mode: int64(owner.GetMode())}).FileInfo().Mode()
	}
	return errors.Join(c.disk.Chown(name, int(owner.GetUid()), int(owner.GetGid())), c.disk.Chmod(name, mode), c.disk.Chtimes(name, info.ModTime(), info.ModTime()))
}

func (c converter) copy(name, path string, mode fs.FileMode) error {
	file, err := os.Open(path)
	// Some images have files, such as /etc/shadow, that not even their owner may read.
	if errors.Is(err, fs.ErrPermission) && os.Chmod(path, mode|0o400) == nil {
		file, err = os.Open(path)
		err = errors.Join(err, os.Chmod(path, mode))
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return c.disk.Put(name, 0, file)
}
