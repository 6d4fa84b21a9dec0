package plugin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/epp"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	// maxFileBytes fits in one message, as base64. The protocol has no way to send a file in parts.
	maxFileBytes = 5 << 20
	maxEntries   = 100_000
)

type files struct {
	envdv1connect.UnimplementedFilesystemHandler
	bridge
}

type aboutFile struct {
	about
	Path string `json:"path"`
}

type entry struct {
	Name, Path, Type string
	Size             int64
	Mtime            moment
}

func (e entry) info(dir string) *envdv1.EntryInfo {
	kind, mode := envdv1.FileType_FILE_TYPE_FILE, fs.FileMode(0o644)
	switch e.Type {
	case "dir", "directory":
		kind, mode = envdv1.FileType_FILE_TYPE_DIRECTORY, fs.ModeDir|0o755
	case "symlink":
		kind = envdv1.FileType_FILE_TYPE_SYMLINK
	}
	return &envdv1.EntryInfo{
		Name: e.Name, Path: cmp.Or(e.Path, path.Join(dir, e.Name)), Type: kind, Size: e.Size,
		Mode: uint32(mode.Perm()), Permissions: mode.String(), ModifiedTime: timestamppb.New(e.Mtime.Time),
	}
}

// call takes a plain "not found" for a missing file, which is what plugins mean by it here.
func (f files) call(ctx context.Context, request epp.Request) error {
	err := f.client.Call(ctx, request)
	if errors.Is(err, contract.ErrResourceNotFound) {
		return contract.ErrFileNotFound.Errorf("%s", contract.AsError(err).Message)
	}
	return err
}

func (f files) stat(ctx context.Context, name string) (*envdv1.EntryInfo, error) {
	var found entry
	err := f.call(ctx, epp.Request{Method: "files.stat", Params: aboutFile{f.about, name}, Result: &found, Repeatable: true})
	return found.info(path.Dir(name)), wire.ToRPCError(err)
}

func (f files) Stat(ctx context.Context, in *envdv1.StatRequest) (*envdv1.StatResponse, error) {
	info, err := f.stat(ctx, in.GetPath())
	return &envdv1.StatResponse{Entry: info}, err
}

func (f files) MakeDir(ctx context.Context, in *envdv1.MakeDirRequest) (*envdv1.MakeDirResponse, error) {
	return &envdv1.MakeDirResponse{}, wire.ToRPCError(f.call(ctx, epp.Request{Method: "files.mkdir", Params: aboutFile{f.about, in.GetPath()}}))
}

func (f files) Remove(ctx context.Context, in *envdv1.RemoveRequest) (*envdv1.RemoveResponse, error) {
	err := f.call(ctx, epp.Request{Method: "files.remove", Params: aboutFile{f.about, in.GetPath()}})
	if errors.Is(err, contract.ErrFileNotFound) {
		err = nil // as envd has it
	}
	return &envdv1.RemoveResponse{}, wire.ToRPCError(err)
}

func (f files) Move(ctx context.Context, in *envdv1.MoveRequest) (*envdv1.MoveResponse, error) {
	return &envdv1.MoveResponse{}, wire.ToRPCError(f.call(ctx, epp.Request{Method: "files.move", Params: struct {
		about
		Source      string `json:"source"`
		Destination string `json:"destination"`
		Overwrite   bool   `json:"overwrite"`
	}{f.about, in.GetSource(), in.GetDestination(), true}}))
}

func (f files) ListDir(ctx context.Context, in *envdv1.ListDirRequest) (*envdv1.ListDirResponse, error) {
	listed := &envdv1.ListDirResponse{}
	return listed, wire.ToRPCError(f.list(ctx, in.GetPath(), in.GetDepth(), listed))
}

func (f files) list(ctx context.Context, dir string, depth uint32, into *envdv1.ListDirResponse) error {
	var found struct{ Entries []entry }
	if err := f.call(ctx, epp.Request{Method: "files.list", Params: aboutFile{f.about, dir}, Result: &found, Repeatable: true}); err != nil {
		return err
	}
	for _, e := range found.Entries {
		info := e.info(dir)
		if into.Entries = append(into.Entries, info); len(into.Entries) > maxEntries {
			return contract.ErrPayloadTooLarge.Errorf("there are more than %d entries", maxEntries).Suggest("List a smaller directory.")
		}
		if depth > 1 && info.GetType() == envdv1.FileType_FILE_TYPE_DIRECTORY {
			if err := f.list(ctx, info.GetPath(), depth-1, into); err != nil {
				return err
			}
		}
	}
	return nil
}

// transfer serves envd's route for the content of files.
func (f files) transfer(w http.ResponseWriter, r *http.Request) {
	file := aboutFile{f.about, r.URL.Query().Get("path")}
	var err error
	if r.Method == http.MethodPost {
		err = f.write(r, file)
	} else {
		var found struct {
			Content []byte `json:"content_b64"`
		}
		if err = f.call(r.Context(), epp.Request{Method: "files.read", Params: file, Result: &found, Repeatable: true}); err == nil {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(found.Content))
		}
	}
	if err != nil {
		coded := contract.AsError(err)
		body, _ := protojson.Marshal(&envdv1.FilesError{Kind: string(coded.Kind), Message: strings.ToValidUTF8(coded.Message, "?"), Suggestion: coded.Suggestion})
		_, _ = io.Copy(io.Discard, r.Body) // over a pipe, the caller hears nothing until it has sent all
		w.WriteHeader(http.StatusBadRequest)
		_, _ = w.Write(body)
	}
}

func (f files) write(r *http.Request, file aboutFile) error {
	form, err := r.MultipartReader()
	if err != nil {
		return err
	}
	part, err := form.NextPart()
	if err != nil {
		return err
	}
	content, err := io.ReadAll(io.LimitReader(part, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(content) > maxFileBytes {
		return contract.ErrPayloadTooLarge.Errorf("the plugin %s takes files of at most %d MiB", f.Name(), maxFileBytes>>20).Suggest("Send the file in parts, or have a command fetch it.")
	}
	return f.call(r.Context(), epp.Request{Method: "files.write", Params: struct {
		aboutFile
		Content []byte `json:"content_b64"`
	}{file, content}})
}
