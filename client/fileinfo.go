package client

import (
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

type fileInfo struct {
	name  string
	inode *envdv1.Inode
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.inode.GetSize() }
func (i fileInfo) Mode() fs.FileMode  { return fs.FileMode(i.inode.GetMode()) }
func (i fileInfo) ModTime() time.Time { return i.inode.GetModifiedTime().AsTime() }
func (i fileInfo) IsDir() bool        { return i.Mode().IsDir() }
func (i fileInfo) Sys() any           { return nil }
func (i fileInfo) String() string     { return fs.FormatFileInfo(i) }

// stockInode is what a stock envd says of an entry, or of a link's target.
func stockInode(entry *envdv1.EntryInfo) *envdv1.Inode {
	mode := fs.FileMode(entry.GetMode()).Perm()
	if entry.GetType() == envdv1.FileType_FILE_TYPE_DIRECTORY {
		mode |= fs.ModeDir
	}
	return &envdv1.Inode{Mode: uint32(mode), Size: entry.GetSize(), ModifiedTime: entry.GetModifiedTime()}
}

// ownInfo describes an entry without following it.
func ownInfo(entry *envdv1.EntryInfo) fileInfo {
	inode := entry.GetSelf()
	if inode == nil {
		if inode = stockInode(entry); entry.GetSymlinkTarget() != "" {
			inode.Mode = uint32(fs.ModeSymlink | fs.ModePerm)
		}
	}
	return fileInfo{envd.Exact(entry.GetName(), entry.GetRawName()), inode}
}

func followedInfo(entry *envdv1.EntryInfo) (fs.FileInfo, error) {
	info := ownInfo(entry)
	switch {
	case entry.GetSelf() == nil:
		info.inode = stockInode(entry)
	case entry.GetTarget() != nil:
		info.inode = entry.GetTarget()
	case info.Mode()&fs.ModeSymlink != 0:
		return nil, contract.ErrFileNotFound.Errorf("stat %s: the link leads to nothing that can be read", entry.GetPath())
	}
	return info, nil
}

func sortedInfos(entries []*envdv1.EntryInfo) ([]fs.FileInfo, error) {
	infos := make([]fs.FileInfo, len(entries))
	for i, entry := range entries {
		infos[i] = ownInfo(entry)
		// Callers join these names to paths of their own.
		if name := infos[i].Name(); name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
			return nil, contract.ErrProtocol.Errorf("the sandbox listed an entry named %q", name)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return infos, nil
}
