package agent

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

const (
	// shownWorkspace is what paths in a workspace start with, wherever it really is.
	shownWorkspace = "/workspace"
	maxFiles       = 100
	maxBatchBytes  = 256 << 20
	// maxWalk bounds the entries that are looked at in a workspace.
	maxWalk = 500_000
)

var (
	systemTrees = []string{"/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/sbin"}
	systemRoots = []string{"/", "/home", "/usr", "/var"}
	// steeringNames would give orders to an agent or a shell, behind the back of whoever wrote its instructions.
	steeringNames = []string{
		".git", ".codex", ".claude", ".cursor", ".qwen", ".qoder", ".opencode", ".ssh", ".mcp.json", "agents.md", "agents.override.md", "qwen.md",
		"claude.md", "opencode.json", "opencode.jsonc", ".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile",
	}
)

func steers(name string) bool { return slices.Contains(steeringNames, strings.ToLower(name)) }

func within(root, path string) bool { return path == root || strings.HasPrefix(path, root+"/") }

// workspace checks a directory, which need not exist, and resolves it. Empty means the default.
func (c *Caller) workspace(param, dir string) (string, error) {
	if dir == "" {
		if _, err := os.Stat(shownWorkspace); err == nil {
			if resolved, err := c.workspace(param, shownWorkspace); err == nil {
				return resolved, nil
			}
		}
		if resolved, err := c.workspace(param, c.config.Workdir); err == nil {
			return resolved, nil
		}
		dir = shownWorkspace
	}
	if !filepath.IsAbs(dir) || slices.Contains(strings.Split(dir, "/"), "..") {
		return "", invalid(param, "must be an absolute path without ..")
	}
	system := func(path string) bool {
		return slices.Contains(systemRoots, path) || within(c.settings.stateDir, path) || slices.ContainsFunc(systemTrees, func(tree string) bool { return within(tree, path) })
	}
	resolved, err := c.guards.Enter(dir)
	if system(filepath.Clean(dir)) || err == nil && system(resolved) {
		return "", invalid(param, "is a directory of the system; choose one like %s", shownWorkspace)
	}
	if info, statErr := os.Stat(resolved); err == nil && (statErr == nil && !info.IsDir() || errors.Is(statErr, syscall.ENOTDIR)) {
		return "", invalid(param, "is not a directory")
	}
	return resolved, about(param, err)
}

// relativePath reads a path in a workspace.
func relativePath(param, path string) (string, error) {
	relative := path
	if within(shownWorkspace, path) {
		relative = "." + path[len(shownWorkspace):]
	}
	if !filepath.IsLocal(relative) || slices.Contains(strings.Split(path, "/"), "..") || len(path) > 1024 || strings.ContainsRune(path, 0) {
		return "", about(param, contract.ErrWorkspacePathRefused.Errorf("%q is not a path of up to 1024 bytes under %s", clip(path, 200), shownWorkspace))
	}
	return filepath.Clean(relative), nil
}

// inWorkspace puts a relative path through the guard, and refuses one that crosses a link.
func (c *Caller) inWorkspace(param, dir, relative string) (string, error) {
	path := filepath.Join(dir, relative)
	resolved, err := c.guards.Enter(path)
	if err == nil && resolved != path || within(c.settings.stateDir, path) {
		err = contract.ErrWorkspacePathRefused.Errorf("%s crosses a symbolic link, or is the server's own", relative)
	}
	return path, about(param, err)
}

// stagedFile is a checked file, with its content. Its Path is relative.
type stagedFile struct {
	Info api.FileInfo
	Data []byte
}

func (f stagedFile) shown() api.FileInfo {
	f.Info.Path = shownWorkspace + "/" + f.Info.Path
	return f.Info
}

func (t *tx) checkFile(prefix string, file *api.FileParams) (staged stagedFile, err error) {
	relative, err := relativePath(prefix+"path", file.Path)
	if err != nil {
		return staged, err
	}
	for name := range strings.SplitSeq(relative, "/") {
		if name == "." || len(name) > 255 || steers(name) {
			return staged, about(prefix+"path", contract.ErrWorkspacePathRefused.Errorf("a file cannot be put at %s, because of its part %q", file.Path, name))
		}
	}
	data := file.Data
	switch {
	case file.Type == "inline" && data == nil:
		return staged, invalid(prefix+"data", "is needed, in base64")
	case file.Type == "inline" && file.FileID == "":
	case file.Type == "file_id" && data == nil:
		if data, err = t.uploaded(file.FileID); err != nil {
			return staged, about(prefix+"file_id", err)
		}
	default:
		return staged, invalid(prefix+"type", "must be inline, with data, or file_id, with a file_id")
	}
	if len(data) > t.settings.maxFileBytes {
		return staged, about(prefix+"data", t.tooLarge())
	}
	return stagedFile{api.FileInfo{ID: newID("file-"), Type: file.Type, Path: relative, SizeBytes: int64(len(data)), FileID: file.FileID}, data}, nil
}

func (e *Engine) tooLarge() error {
	return contract.ErrWorkspaceFileTooLarge.Errorf("a file may have up to %d bytes", e.settings.maxFileBytes)
}

// checkFiles lays files over others. One of the same path replaces the other.
func (t *tx) checkFiles(param string, given []api.FileParams, under []stagedFile) ([]stagedFile, error) {
	if len(given) > maxFiles {
		return nil, invalid(param, "may have up to %d entries", maxFiles)
	}
	var staged []stagedFile
	total := 0
	for i := range given {
		file, err := t.checkFile(fmt.Sprintf("%s[%d].", param, i), &given[i])
		if err != nil {
			return nil, err
		}
		samePath := func(other stagedFile) bool { return other.Info.Path == file.Info.Path }
		if slices.ContainsFunc(staged, samePath) {
			return nil, invalid(param, "has %s twice", file.Info.Path)
		}
		if total += len(file.Data); total > maxBatchBytes {
			return nil, invalid(param, "may have up to %d bytes in all", maxBatchBytes)
		}
		under, staged = slices.DeleteFunc(under, samePath), append(staged, file)
	}
	return append(under, staged...), nil
}

// stage writes new files, all or none.
func (c *Caller) stage(ctx context.Context, param, dir string, staged []stagedFile) (err error) {
	parts := strings.Split(dir, "/")
	if i := slices.IndexFunc(parts, steers); i >= 0 && len(staged) > 0 {
		return about(param, contract.ErrWorkspacePathRefused.Errorf("a file cannot be put in %s, because of its part %q", dir, parts[i]))
	}
	var made []string
	defer func() {
		for _, path := range slices.Backward(made) {
			if err != nil {
				_ = os.Remove(path) // A directory that has gained other files stays.
			}
		}
	}()
	for _, file := range staged {
		path, err := c.inWorkspace(param, dir, file.Info.Path)
		if err != nil {
			return err
		}
		parents := len(made)
		for parent := filepath.Dir(path); isMissing(parent); parent = filepath.Dir(parent) {
			made = slices.Insert(made, parents, parent)
		}
		if isMissing(path) {
			if _, err = files.Write(ctx, path, bytes.NewReader(file.Data), files.WriteOptions{Owner: c.config.Account, CreateOnly: true}); err == nil {
				made = append(made, path)
				continue
			} else if !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		if old, err := readFile(path, len(file.Data)); err != nil || !bytes.Equal(old, file.Data) {
			return about(param, contract.ErrWorkspaceFileExists.Errorf("something else is at %s already, or in its way", file.shown().Path))
		}
	}
	return nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// readFile reads a regular file of no more than limit bytes, and follows no link.
func readFile(path string, limit int) ([]byte, error) {
	file, _, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if len(data) > limit {
		return nil, files.TooLarge(path, int64(limit))
	}
	return data, err
}

var errTooManyEntries = errors.New("too many entries")

// walk visits the regular files under a directory, except the server's own and where agents keep their history.
func (e *Engine) walk(ctx context.Context, dir string, keep func(path string) bool, visit func(files.Entry) error) error {
	env, private := e.config.Processes.Env(), []string{e.settings.stateDir}
	for _, name := range []string{"CODEX_HOME", "QWEN_HOME", "CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"} {
		private = append(private, filepath.Clean(env.Get(name)))
	}
	home, entries := env.Get("HOME"), 0
	if who := e.config.Account; who != nil && (home == "" || who.Foreign()) {
		home = who.Home
	}
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		home = resolved
	}
	return files.Walk(ctx, dir, files.WalkOptions{Keep: func(path string) bool {
		return !slices.Contains(private, path) && (filepath.Dir(path) != home || !strings.HasPrefix(filepath.Base(path), ".")) && keep(path)
	}}, func(entry files.Entry) error {
		if entries++; entries > maxWalk {
			return errTooManyEntries
		}
		if !entry.Mode.IsRegular() {
			return nil
		}
		return visit(entry)
	})
}

func shownPath(dir, path string) string {
	return shownWorkspace + strings.ToValidUTF8(path[len(dir):], "\uFFFD")
}

func environmentFile(id, path string, size int64) api.EnvironmentFile {
	return api.EnvironmentFile{Object: "agent.environment.file", EnvironmentID: id, Path: path, SizeBytes: size, Label: stateLabel("local_workspace", "no_overwrite")}
}

// CreateFile writes a new file in an environment's directory.
func (c *Caller) CreateFile(ctx context.Context, id string, params *api.FileParams) (*api.EnvironmentFile, error) {
	var dir string
	file, err := read(c, func(t *tx) (stagedFile, error) {
		env, err := t.environments().find(id)
		if err != nil {
			return stagedFile{}, err
		}
		dir = env.Environment.WorkspaceDirectory
		return t.checkFile("", params)
	})
	if err != nil {
		return nil, err
	}
	return new(environmentFile(id, file.shown().Path, file.Info.SizeBytes)), c.stage(ctx, "path", dir, []stagedFile{file})
}

// Files lists the regular files of an environment's directory, by path.
func (c *Caller) Files(ctx context.Context, id string, params *api.FileListParams) (*api.FileList, error) {
	env, err := c.Environment(id)
	if err != nil {
		return nil, err
	}
	size, descending, err := paging(params.Limit, params.Order)
	if err != nil {
		return nil, err
	}
	after, err := base64.RawURLEncoding.DecodeString(params.Page)
	if err != nil || len(after) > 0 && !within(shownWorkspace, string(after)) {
		return nil, invalid("page", "must be the next of the page before")
	}
	relative := "."
	if params.Path != "" {
		if relative, err = relativePath("path", params.Path); err != nil {
			return nil, err
		}
	}
	root, err := c.inWorkspace("path", env.WorkspaceDirectory, relative)
	if err != nil {
		return nil, err
	}
	compare := func(file api.EnvironmentFile, path string) int {
		if descending {
			return strings.Compare(path, file.Path)
		}
		return strings.Compare(file.Path, path)
	}
	// Only the page, and one more, is kept while walking.
	found := []api.EnvironmentFile{}
	err = c.walk(ctx, root, c.guards.Allows, func(entry files.Entry) error {
		file := environmentFile(id, shownPath(env.WorkspaceDirectory, entry.Path), entry.Size)
		if len(after) == 0 || compare(file, string(after)) > 0 {
			at, _ := slices.BinarySearchFunc(found, file.Path, compare)
			found = slices.Insert(found, at, file)[:min(len(found)+1, size+1)]
		}
		return nil
	})
	switch {
	case errors.Is(err, errTooManyEntries):
		return nil, invalid("path", "has more than %d entries; list its directories one by one", maxWalk)
	case errors.Is(err, syscall.ENOTDIR) || errors.Is(err, contract.ErrNotDirectory):
		return nil, invalid("path", "must be a directory")
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	listing := &api.FileList{Object: "list", Data: found[:min(len(found), size)], HasMore: len(found) > size}
	if listing.HasMore {
		listing.Next = new(base64.RawURLEncoding.EncodeToString([]byte(found[size-1].Path)))
	}
	return listing, nil
}
