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
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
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
	// steeringNames are files that an agent or a shell reads as instructions or settings. Writing one could override the agent's own instructions.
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
		return "", shape.Invalid(param, "must be an absolute path without ..")
	}
	system := func(path string) bool {
		inTree := slices.ContainsFunc(systemTrees, func(tree string) bool { return within(tree, path) })
		return inTree || slices.Contains(systemRoots, path) || within(c.db.Dir(), path)
	}
	resolved, err := c.guards.Enter(dir)
	if system(filepath.Clean(dir)) || err == nil && system(resolved) {
		return "", shape.Invalid(param, "is a directory of the system; choose one like %s", shownWorkspace)
	}
	if info, statErr := os.Stat(resolved); err == nil && (statErr == nil && !info.IsDir() || errors.Is(statErr, syscall.ENOTDIR)) {
		return "", shape.Invalid(param, "is not a directory")
	}
	return resolved, shape.About(param, err)
}

// relativePath reads a path in a workspace.
func relativePath(param, path string) (string, error) {
	relative := path
	if within(shownWorkspace, path) {
		relative = "." + path[len(shownWorkspace):]
	}
	if !filepath.IsLocal(relative) || slices.Contains(strings.Split(path, "/"), "..") || len(path) > 1024 || strings.ContainsRune(path, 0) {
		return "", shape.About(param, contract.ErrWorkspacePathRefused.Errorf("%q is not a path of up to 1024 bytes under %s", shape.Clip(path, 200), shownWorkspace))
	}
	return filepath.Clean(relative), nil
}

// inWorkspace joins a relative path to a workspace. It refuses one that the policy denies or that crosses a symbolic link.
func (c *Caller) inWorkspace(param, dir, relative string) (string, error) {
	path := filepath.Join(dir, relative)
	resolved, err := c.guards.Enter(path)
	if err == nil && resolved != path || within(c.db.Dir(), path) {
		err = contract.ErrWorkspacePathRefused.Errorf("%s crosses a symbolic link, or is the server's own", relative)
	}
	return path, shape.About(param, err)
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

func (e *Engine) checkFile(t *store.Tx, prefix string, file *api.FileParams) (staged stagedFile, err error) {
	relative, err := relativePath(prefix+"path", file.Path)
	if err != nil {
		return staged, err
	}
	for name := range strings.SplitSeq(relative, "/") {
		if name == "." || len(name) > 255 || steers(name) {
			return staged, shape.About(prefix+"path", contract.ErrWorkspacePathRefused.Errorf("a file cannot be put at %s, because of its part %q", file.Path, name))
		}
	}
	data := file.Data
	switch {
	case file.Type == "inline" && data == nil:
		return staged, shape.Invalid(prefix+"data", "is needed, in base64")
	case file.Type == "inline" && file.FileID == "":
	case file.Type == "file_id" && data == nil:
		if data, err = uploaded(t, file.FileID); err != nil {
			return staged, shape.About(prefix+"file_id", err)
		}
	default:
		return staged, shape.Invalid(prefix+"type", "must be inline, with data, or file_id, with a file_id")
	}
	if len(data) > e.settings.maxFileBytes {
		return staged, shape.About(prefix+"data", e.tooLarge())
	}
	info := api.FileInfo{ID: store.NewID("file-"), Type: file.Type, Path: relative, SizeBytes: int64(len(data)), FileID: file.FileID}
	return stagedFile{info, data}, nil
}

func (e *Engine) tooLarge() error {
	return contract.ErrWorkspaceFileTooLarge.Errorf("a file may have up to %d bytes", e.settings.maxFileBytes)
}

// checkFiles checks the given files and adds them to under. A given file replaces one there with the same path.
func (e *Engine) checkFiles(t *store.Tx, param string, given []api.FileParams, under []stagedFile) ([]stagedFile, error) {
	if len(given) > maxFiles {
		return nil, shape.Invalid(param, "may have up to %d entries", maxFiles)
	}
	var staged []stagedFile
	total := 0
	for i := range given {
		file, err := e.checkFile(t, fmt.Sprintf("%s[%d].", param, i), &given[i])
		if err != nil {
			return nil, err
		}
		samePath := func(other stagedFile) bool { return other.Info.Path == file.Info.Path }
		if slices.ContainsFunc(staged, samePath) {
			return nil, shape.Invalid(param, "has %s twice", file.Info.Path)
		}
		total += len(file.Data)
		if total > maxBatchBytes {
			return nil, shape.Invalid(param, "may have up to %d bytes in all", maxBatchBytes)
		}
		under = slices.DeleteFunc(under, samePath)
		staged = append(staged, file)
	}
	return append(under, staged...), nil
}

// stage writes new files, all or none.
func (c *Caller) stage(ctx context.Context, param, dir string, staged []stagedFile) (err error) {
	parts := strings.Split(dir, "/")
	if i := slices.IndexFunc(parts, steers); i >= 0 && len(staged) > 0 {
		return shape.About(param, contract.ErrWorkspacePathRefused.Errorf("a file cannot be put in %s, because of its part %q", dir, parts[i]))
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
			_, err = files.Write(ctx, path, bytes.NewReader(file.Data), files.WriteOptions{Owner: c.config.Account, CreateOnly: true})
			if err == nil {
				made = append(made, path)
				continue
			}
			if !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		// A file that is there already is fine if it has the same content.
		if old, err := readFile(path, len(file.Data)); err != nil || !bytes.Equal(old, file.Data) {
			return shape.About(param, contract.ErrWorkspaceFileExists.Errorf("something else is at %s already, or in its way", file.shown().Path))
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
	env := e.config.Processes.Env()
	private := []string{e.db.Dir()}
	for _, name := range []string{"CODEX_HOME", "QWEN_HOME", "CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"} {
		private = append(private, filepath.Clean(env.Get(name)))
	}
	home := env.Get("HOME")
	entries := 0
	if who := e.config.Account; who != nil && (home == "" || who.Foreign()) {
		home = who.Home
	}
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		home = resolved
	}
	visible := func(path string) bool {
		homeDotfile := filepath.Dir(path) == home && strings.HasPrefix(filepath.Base(path), ".")
		return !homeDotfile && !slices.Contains(private, path) && keep(path)
	}
	return files.Walk(ctx, dir, files.WalkOptions{Keep: visible}, func(entry files.Entry) error {
		entries++
		if entries > maxWalk {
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
	return api.EnvironmentFile{Object: "agent.environment.file", EnvironmentID: id, Path: path, SizeBytes: size, Label: shape.StateLabel("local_workspace", "no_overwrite")}
}

// CreateFile writes a new file in an environment's directory.
func (c *Caller) CreateFile(ctx context.Context, id string, params *api.FileParams) (*api.EnvironmentFile, error) {
	var dir string
	file, err := read(c, func(t *store.Tx) (stagedFile, error) {
		env, err := environmentTable(t).Find(id)
		if err != nil {
			return stagedFile{}, err
		}
		dir = env.Environment.WorkspaceDirectory
		return c.checkFile(t, "", params)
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
	size, descending, err := shape.Paging(params.Limit, params.Order)
	if err != nil {
		return nil, err
	}
	after, err := base64.RawURLEncoding.DecodeString(params.Page)
	if err != nil || len(after) > 0 && !within(shownWorkspace, string(after)) {
		return nil, shape.Invalid("page", "must be the next of the page before")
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
		return nil, shape.Invalid("path", "has more than %d entries; list its directories one by one", maxWalk)
	case errors.Is(err, syscall.ENOTDIR) || errors.Is(err, contract.ErrNotDirectory):
		return nil, shape.Invalid("path", "must be a directory")
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	listing := &api.FileList{Object: "list", Data: found[:min(len(found), size)], HasMore: len(found) > size}
	if listing.HasMore {
		listing.Next = new(base64.RawURLEncoding.EncodeToString([]byte(found[size-1].Path)))
	}
	return listing, nil
}
