package clienttest

import (
	"context"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing/fstest"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

type fileEvent struct {
	path string
	kind envdv1.EventType
}

func (m *machine) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(m.workdir, name)
}

// key is an absolute path as an fs.FS spells it.
func key(absolute string) string { return path.Clean("." + absolute) }

func (m *machine) seed(files fs.FS) error {
	m.put("/tmp", fs.ModeDir|0o777, nil)
	m.put(m.workdir, fs.ModeDir|0o755, nil)
	if files == nil {
		return nil
	}
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			m.put(m.absolute(name), fs.ModeDir|0o755, nil)
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		data, err := fs.ReadFile(files, name)
		m.put(m.absolute(name), info.Mode().Perm()|0o644, data)
		return err
	})
}

// put stores an entry and its parents. The caller holds the lock.
func (m *machine) put(name string, mode fs.FileMode, data []byte) {
	if parent := path.Dir(name); parent != "/" && m.files[key(parent)] == nil {
		m.put(parent, fs.ModeDir|0o755, nil)
	}
	if m.files[key(name)] == nil {
		m.events = append(m.events, fileEvent{name, envdv1.EventType_EVENT_TYPE_CREATE})
	}
	if mode.IsRegular() {
		m.events = append(m.events, fileEvent{name, envdv1.EventType_EVENT_TYPE_WRITE})
	}
	m.files[key(name)] = &fstest.MapFile{Data: data, Mode: mode, ModTime: time.Now()}
}

// take removes a path and what is below it, and returns that by the rest of each name.
func (m *machine) take(name string, kind envdv1.EventType) map[string]*fstest.MapFile {
	taken := map[string]*fstest.MapFile{}
	for entry, file := range m.files {
		if rest, ok := strings.CutPrefix("/"+entry, name); ok && (rest == "" || rest[0] == '/') {
			taken[rest] = file
			delete(m.files, entry)
		}
	}
	if len(taken) > 0 {
		m.events = append(m.events, fileEvent{name, kind})
	}
	return taken
}

// fileVerbs name the calls that go into the event record by their one path.
var fileVerbs = map[Op]string{OpWrite: "wrote", OpMkdir: "made", OpRemove: "removed"}

// onPath records a call, and unless a fault is due runs do under the lock.
func (m *machine) onPath(op Op, name string, do func(absolute string) error) error {
	name = m.absolute(name)
	err := m.fake.record(op, name)
	if err == nil {
		m.update(func() { err = do(name) })
	}
	if verb := fileVerbs[op]; err == nil && verb != "" {
		m.note(provider.Event{Kind: provider.EventFile, Path: name, Message: verb + " " + name})
	}
	return err
}

func (m *machine) describe(name string) (*envdv1.EntryInfo, error) {
	info, err := m.files.Lstat(key(name))
	if err != nil {
		return nil, contract.ErrFileNotFound.Errorf("%s does not exist", name)
	}
	entry := &envdv1.EntryInfo{Name: path.Base(name), Path: name, Type: envdv1.FileType_FILE_TYPE_FILE}
	entry.Self = &envdv1.Inode{Mode: uint32(info.Mode()), Size: info.Size(), ModifiedTime: timestamppb.New(info.ModTime())}
	entry.LinkText, _ = m.files.ReadLink(key(name)) // only a link has one
	if info.IsDir() {
		entry.Type = envdv1.FileType_FILE_TYPE_DIRECTORY
	}
	return entry, nil
}

type fileService struct {
	envdv1connect.UnimplementedFilesystemHandler
	*machine
}

func (s fileService) Stat(_ context.Context, request *envdv1.StatRequest) (*envdv1.StatResponse, error) {
	response := &envdv1.StatResponse{}
	return response, wire.ToRPCError(s.onPath(OpStat, request.GetPath(), func(name string) (err error) {
		response.Entry, err = s.describe(name)
		return err
	}))
}

func (s fileService) ListDir(_ context.Context, request *envdv1.ListDirRequest) (*envdv1.ListDirResponse, error) {
	response := &envdv1.ListDirResponse{}
	return response, wire.ToRPCError(s.onPath(OpList, request.GetPath(), func(dir string) error {
		entries, err := s.files.ReadDir(key(dir))
		for _, entry := range entries {
			described, _ := s.describe(path.Join(dir, entry.Name())) // it was just listed
			response.Entries = append(response.Entries, described)
		}
		return err
	}))
}

func (s fileService) MakeDir(_ context.Context, request *envdv1.MakeDirRequest) (*envdv1.MakeDirResponse, error) {
	return &envdv1.MakeDirResponse{}, wire.ToRPCError(s.onPath(OpMkdir, request.GetPath(), func(dir string) error {
		if old := s.files[key(dir)]; old == nil {
			s.put(dir, fs.ModeDir|0o755, nil)
		} else if !old.Mode.IsDir() {
			return contract.ErrNotDirectory.Errorf("%s is a file", dir)
		}
		return nil
	}))
}

func (s fileService) Move(_ context.Context, request *envdv1.MoveRequest) (*envdv1.MoveResponse, error) {
	err := s.onPath(OpMove, request.GetSource(), func(source string) error {
		if _, err := s.describe(source); err != nil {
			return err
		}
		taken := s.take(source, envdv1.EventType_EVENT_TYPE_RENAME)
		for _, rest := range slices.Sorted(maps.Keys(taken)) {
			s.put(s.absolute(request.GetDestination())+rest, taken[rest].Mode, taken[rest].Data)
		}
		return nil
	})
	if to := s.absolute(request.GetDestination()); err == nil {
		s.note(provider.Event{Kind: provider.EventFile, Path: to, Message: "moved " + s.absolute(request.GetSource()) + " to " + to})
	}
	return &envdv1.MoveResponse{}, wire.ToRPCError(err)
}

func (s fileService) Remove(_ context.Context, request *envdv1.RemoveRequest) (*envdv1.RemoveResponse, error) {
	return &envdv1.RemoveResponse{}, wire.ToRPCError(s.onPath(OpRemove, request.GetPath(), func(name string) error {
		s.take(name, envdv1.EventType_EVENT_TYPE_REMOVE)
		return nil
	}))
}

func (s fileService) WatchDir(ctx context.Context, request *envdv1.WatchDirRequest, stream *connect.ServerStream[envdv1.WatchDirResponse]) error {
	next := 0
	err := s.onPath(OpWatch, request.GetPath(), func(dir string) error {
		next = len(s.events)
		_, err := s.describe(dir)
		return err
	})
	response := &envdv1.WatchDirResponse{Event: &envdv1.WatchDirResponse_Start{}}
	for err == nil && ctx.Err() == nil {
		err = stream.Send(response)
		response = &envdv1.WatchDirResponse{Event: &envdv1.WatchDirResponse_Keepalive{}}
		quiet, cancel := context.WithTimeout(ctx, keepalive)
		_ = s.await(quiet, func() bool {
			for ; next < len(s.events) && response.GetFilesystem() == nil; next++ {
				name, below := strings.CutPrefix(s.events[next].path, s.absolute(request.GetPath())+"/")
				if below && (request.GetRecursive() || !strings.Contains(name, "/")) {
					response.Event = &envdv1.WatchDirResponse_Filesystem{Filesystem: &envdv1.FilesystemEvent{Name: name, Type: s.events[next].kind}}
				}
			}
			return response.GetFilesystem() != nil
		})
		cancel()
	}
	return wire.ToRPCError(err)
}
