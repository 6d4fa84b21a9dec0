package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

// stat is files.Stat, with a path below a file counted as missing.
func stat(path string) (files.Entry, error) {
	entry, err := files.Stat(path)
	if err != nil && errors.Is(contract.AsError(err), contract.ErrNotDirectory) {
		err = contract.ErrFileNotFound.Errorf("%w", err)
	}
	return entry, err
}

// directory admits a path that must be a directory.
func directory(call *admission.Call, raw string) (string, error) {
	path, err := call.Path(admission.Read, raw)
	if err != nil {
		return "", err
	}
	entry, err := stat(path)
	if err == nil && !entry.Mode.IsDir() {
		err = contract.ErrFileNotFound.Errorf("%s is not a directory", path).Suggest("Name a directory.")
	}
	return path, err
}

func entryType(entry files.Entry) string {
	if entry.Mode.IsDir() {
		return "directory"
	}
	return "file"
}

// timestamp is in the form that Python's isoformat gives.
func timestamp(t time.Time) string {
	if t.Nanosecond() < int(time.Microsecond) {
		return t.UTC().Format("2006-01-02T15:04:05-07:00")
	}
	return t.UTC().Format("2006-01-02T15:04:05.000000-07:00")
}

// chargeEntry waits for the memory that an entry takes in a reply, as a message and encoded.
func chargeEntry(ctx context.Context, entry files.Entry) error {
	const overhead = 512
	return memory.From(ctx).Grow(ctx, int64(overhead+4*len(entry.Path)))
}

// FilesList lists a directory.
func (s *Service) FilesList(ctx context.Context, in *abxv1.FilesListRequest) (*abxv1.FilesListResponse, error) {
	call := admission.From(ctx)
	root, err := directory(call, in.GetPath())
	if err != nil {
		return nil, err
	}
	options := files.WalkOptions{MaxDepth: 1, Keep: call.Allows, Metered: true}
	if in.GetRecursive() {
		options.MaxDepth = int(call.Limit(limits.MaxDepth))
	}
	most := int(call.Clamp(limits.MaxEntries, float64(in.GetMaxEntries()), limits.DefaultFilesListMaxEntries))
	reply := &abxv1.FilesListResponse{}
	return reply, files.Walk(ctx, root, options, func(entry files.Entry) error {
		if len(reply.Entries) == most {
			reply.Truncated = flag(true)
			return fs.SkipAll
		}
		reply.Entries = append(reply.Entries, &abxv1.DirectoryEntry{
			Name: text(entry.Name()), Type: entryType(entry), Size: entry.Size, Modified: timestamp(entry.Modified), Path: text(entry.Path),
		})
		return chargeEntry(ctx, entry)
	})
}

// FilesStat describes a path.
func (s *Service) FilesStat(ctx context.Context, in *abxv1.FilesStatRequest) (*abxv1.FilesStatResponse, error) {
	path, err := admission.From(ctx).Path(admission.Read, in.GetPath())
	if err != nil {
		return nil, err
	}
	reply := &abxv1.FilesStatResponse{Name: text(filepath.Base(path)), Path: text(path), Type: "unknown"}
	entry, err := stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return reply, nil
	}
	reply.Exists, reply.Type, reply.Size, reply.Permissions = true, entryType(entry), entry.Size, fmt.Sprintf("%03o", entry.Mode.Perm())
	reply.Modified, reply.Accessed, reply.Created = timestamp(entry.Modified), timestamp(entry.Accessed), timestamp(entry.Changed)
	return reply, err
}

// FilesMkdir makes a directory.
func (s *Service) FilesMkdir(ctx context.Context, in *abxv1.FilesMkdirRequest) (*abxv1.FilesMkdirResponse, error) {
	path, err := admission.From(ctx).Path(admission.Write, in.GetPath())
	if err != nil {
		return nil, err
	}
	made, err := files.MakeDir(path, s.config.Account)
	if made {
		admission.From(ctx).Journal().File("made the directory", path)
	}
	return &abxv1.FilesMkdirResponse{Path: text(path), Created: true}, err
}

// FilesDelete removes a path.
func (s *Service) FilesDelete(ctx context.Context, in *abxv1.FilesDeleteRequest) (*abxv1.FilesDeleteResponse, error) {
	path, err := admission.From(ctx).RemovablePath(in.GetPath())
	if err != nil {
		return nil, err
	}
	if _, err := stat(path); err != nil {
		return nil, err
	}
	if err := files.Remove(path); err != nil {
		return nil, err
	}
	admission.From(ctx).Journal().File("removed", path)
	return &abxv1.FilesDeleteResponse{Path: text(path), Deleted: true}, nil
}

// FilesMove moves a path, into the destination if that is a directory.
func (s *Service) FilesMove(ctx context.Context, in *abxv1.FilesMoveRequest) (*abxv1.FilesMoveResponse, error) {
	call := admission.From(ctx)
	source, err := call.RemovablePath(in.GetSource())
	if err != nil {
		return nil, err
	}
	destination, err := call.Path(admission.Write, in.GetDestination())
	if err != nil {
		return nil, err
	}
	var target string
	if entry, statErr := stat(destination); statErr == nil && entry.Mode.IsDir() && destination != source {
		target, err = call.LinkPath(admission.Write, filepath.Join(destination, filepath.Base(source)))
	} else {
		target, err = call.LinkPath(admission.Write, in.GetDestination())
		destination = target
	}
	if err != nil {
		return nil, err
	}
	overwrite, err := call.Move(source, target)
	if err != nil {
		return nil, err
	}
	if _, err := stat(source); err != nil {
		return nil, err
	}
	err = files.Move(ctx, source, target, files.MoveOptions{Owner: s.config.Account, CreateOnly: !overwrite})
	if err == nil {
		call.Journal().File("moved "+source+" to", target)
	}
	return &abxv1.FilesMoveResponse{Source: text(source), Destination: text(destination)}, err
}

// FilesSearch finds files, and gives what it has when its time is up.
func (s *Service) FilesSearch(ctx context.Context, in *abxv1.FilesSearchRequest) (*abxv1.FilesSearchResponse, error) {
	call := admission.From(ctx)
	root, err := directory(call, in.GetPath())
	if err != nil {
		return nil, err
	}
	depth := call.Clamp(limits.MaxDepth, float64(in.GetMaxDepth()), limits.DefaultFilesSearchMaxDepth)
	options := files.WalkOptions{MaxDepth: int(depth), Keep: call.Allows, Metered: true}
	most := int(call.Clamp(limits.MaxResults, float64(in.GetMaxResults()), limits.DefaultFilesSearchMaxResults))
	search, cancel := context.WithTimeout(ctx, seconds(call.Limit(limits.TimeoutSeconds)))
	defer cancel()
	content := newContentSearch(in.GetContent())
	reply := &abxv1.FilesSearchResponse{}
	err = files.Walk(search, root, options, func(entry files.Entry) error {
		if entry.Mode.IsDir() || !policy.Glob(in.GetPattern(), entry.Name()) || !content.matches(search, entry.Path) {
			return search.Err()
		}
		if reply.Results = append(reply.Results, &abxv1.SearchResult{Name: text(entry.Name()), Path: text(entry.Path)}); len(reply.Results) == most {
			return fs.SkipAll
		}
		return chargeEntry(ctx, entry)
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		reply.TimedOut, err = true, nil
	}
	return reply, err
}
