package envd

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

// maxListed bounds a listing, which is one message.
const maxListed = 250_000

type filesystemService struct{ *Face }

func (filesystemService) Stat(ctx context.Context, req *envdv1.StatRequest) (*envdv1.StatResponse, error) {
	return admitted(ctx, contract.EndpointFilesStat, req, func(c *caller, call *admission.Call) (*envdv1.StatResponse, error) {
		target, err := c.linkPath(call, admission.Read, pathOf(req))
		if err != nil {
			return nil, err
		}
		entry, err := (&describer{call: call}).stat(target)
		if errors.Is(err, contract.ErrNotDirectory) {
			err = contract.ErrFileNotFound.Errorf("%w", err)
		}
		return &envdv1.StatResponse{Entry: entry}, err
	})
}

func (filesystemService) MakeDir(ctx context.Context, req *envdv1.MakeDirRequest) (*envdv1.MakeDirResponse, error) {
	return admittedChange(ctx, contract.EndpointFilesMkdir, req, func(c *caller, call *admission.Call) (*envdv1.MakeDirResponse, error) {
		target, err := c.path(call, admission.Write, pathOf(req))
		if err != nil {
			return nil, err
		}
		made, err := files.MakeDir(target.resolved, c.who)
		if err != nil {
			return nil, err
		}
		if !made {
			return nil, contract.ErrAlreadyExists.Errorf("directory already exists: %s", text(target.named))
		}
		call.Journal().File("made the directory", target.resolved)
		entry, err := (&describer{call: call}).stat(target)
		return &envdv1.MakeDirResponse{Entry: entry}, err
	})
}

// removable admits a path that is to be removed or moved away.
func (c *caller) removable(call *admission.Call, raw string) (path, error) {
	if raw == "" { // Elsewhere it means the work directory, which nobody removes on purpose that way.
		return path{}, contract.ErrInvalidPath.Errorf("the path is empty")
	}
	named, err := c.expand(call, raw)
	if err != nil {
		return path{}, err
	}
	resolved, err := call.RemovablePath(named)
	return path{named, resolved}, err
}

func (filesystemService) Move(ctx context.Context, req *envdv1.MoveRequest) (*envdv1.MoveResponse, error) {
	return admittedChange(ctx, contract.EndpointFilesMove, req, func(c *caller, call *admission.Call) (*envdv1.MoveResponse, error) {
		source, err := c.removable(call, exact(req.GetSource(), req.GetRawSource()))
		if err != nil {
			return nil, err
		}
		destination, err := c.linkPath(call, admission.Write, exact(req.GetDestination(), req.GetRawDestination()))
		if err != nil {
			return nil, err
		}
		overwrite, err := call.Move(source.resolved, destination.resolved)
		if err != nil {
			return nil, err
		}
		if err := files.Move(ctx, source.resolved, destination.resolved, files.MoveOptions{Owner: c.who, CreateOnly: !overwrite}); err != nil {
			return nil, err
		}
		call.Journal().File("moved "+source.resolved+" to", destination.resolved)
		entry, err := (&describer{call: call}).stat(destination)
		return &envdv1.MoveResponse{Entry: entry}, err
	})
}

func (filesystemService) Remove(ctx context.Context, req *envdv1.RemoveRequest) (*envdv1.RemoveResponse, error) {
	return admittedChange(ctx, contract.EndpointFilesDelete, req, func(c *caller, call *admission.Call) (*envdv1.RemoveResponse, error) {
		target, err := c.removable(call, pathOf(req))
		if err != nil {
			return nil, err
		}
		if err = files.Remove(target.resolved); errors.Is(err, fs.ErrNotExist) {
			err = nil
		} else if err == nil {
			call.Journal().File("removed", target.resolved)
		}
		return &envdv1.RemoveResponse{}, err
	})
}

func (filesystemService) ListDir(ctx context.Context, req *envdv1.ListDirRequest) (*envdv1.ListDirResponse, error) {
	return admitted(ctx, contract.EndpointFilesList, req, func(c *caller, call *admission.Call) (*envdv1.ListDirResponse, error) {
		root, err := c.path(call, admission.Read, pathOf(req))
		if err != nil {
			return nil, err
		}
		most := call.PolicyLimitUpTo(limits.MaxEntries, maxListed)
		deepest := call.PolicyLimit(limits.MaxDepth)
		reply, entries := newListing(ctx, c.request), describer{call: call}
		options := files.WalkOptions{MaxDepth: int(max(1, req.GetDepth())), Keep: root.allows(call), Metered: true}
		err = files.Walk(ctx, root.resolved, options, func(entry files.Entry) error {
			if reply.count == most {
				return contract.ErrPayloadTooLarge.Errorf("%s has more than the limit of %d entries", text(root.named), most).
					Suggest("List fewer levels, or its subdirectories one by one.")
			}
			if deepest > 0 && int64(strings.Count(root.relative(entry.Path), "/")) >= deepest {
				return contract.ErrInvalidArgument.Errorf("%s is deeper than the policy's max_depth of %d", text(root.named), deepest).
					Suggest("List fewer levels.")
			}
			return reply.add(ctx, entries.describe(root.below(entry.Path).named, entry))
		})
		return reply.message(), err
	})
}

// describer turns the entries of one call into messages.
type describer struct {
	call  *admission.Call
	names account.Names
}

func (d *describer) stat(target path) (*envdv1.EntryInfo, error) {
	entry, err := files.Stat(target.resolved)
	if err != nil {
		return nil, err
	}
	return d.describe(target.named, entry), nil
}

func (d *describer) describe(named string, entry files.Entry) *envdv1.EntryInfo {
	self := inode(entry)
	info := &envdv1.EntryInfo{
		Name: text(filepath.Base(named)), Path: text(named), Size: entry.Size, ModifiedTime: self.ModifiedTime, Self: self,
		Permissions: entry.Mode.String(), Owner: d.names.User(entry.UID), Group: d.names.Group(entry.GID), LinkText: text(entry.Link),
		RawName: unlessText(filepath.Base(named)), RawLinkText: unlessText(entry.Link),
	}
	if entry.Mode.Type() == fs.ModeSymlink {
		// A link that leads nowhere, or where the caller may not look, shows only itself.
		info.SymlinkTarget = &info.LinkText
		if resolved, err := d.call.Path(admission.Read, entry.Path); err == nil {
			if target, err := files.Stat(resolved); err == nil {
				entry, info.SymlinkTarget, info.Target = target, new(text(resolved)), inode(target)
			}
		}
	}
	info.Mode = uint32(entry.Mode.Perm())
	switch entry.Mode.Type() {
	case 0:
		info.Type, info.Metadata = envdv1.FileType_FILE_TYPE_FILE, files.Metadata(entry.Path)
	case fs.ModeDir:
		info.Type = envdv1.FileType_FILE_TYPE_DIRECTORY
	case fs.ModeSymlink:
		info.Type = envdv1.FileType_FILE_TYPE_SYMLINK
	}
	return info
}

func inode(entry files.Entry) *envdv1.Inode {
	return &envdv1.Inode{Mode: uint32(entry.Mode), Size: entry.Size, ModifiedTime: timestamppb.New(entry.Modified)}
}
