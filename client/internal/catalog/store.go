// Package catalog finds templates: among those built or installed on this machine, in
// the index, and on GitHub.
package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

const (
	// builtDir holds a record for each built template. No owner on GitHub has this name.
	builtDir      = "_built"
	recordVersion = 1
	// BaseTemplate is the provider's own plain system.
	BaseTemplate = "base"
)

// The files of a template that only a build can use.
const (
	Dockerfile     = "Dockerfile"
	PythonCommands = "commands.py"
	GoCommands     = "commands.go"
)

// BuiltIn lists the templates that providers have themselves.
var BuiltIn = []string{BaseTemplate, "code-interpreter-v1"}

// Entry is a template, and where it is.
type Entry struct {
	Template *template.Template `json:"template"`
	// Path is its file. It is empty for a template that only a provider can know.
	Path string `json:"path,omitempty"`
	// Image is empty until it is built. Unless Pushed, it is an id: in Layout if that is set,
	// and otherwise in this machine's engine.
	Image  string `json:"image,omitempty"`
	Pushed bool   `json:"pushed,omitempty"`
	// Layout is the directory, an OCI layout, of an image that the local builder has made.
	Layout string `json:"layout,omitempty"`
	// Problem is set by [Store.List] for a file that does not load.
	Problem string `json:"problem,omitempty"`
}

type record struct {
	Version int `json:"version"`
	Entry
}

// NeedsBuild reports whether the template has files that must go into an image first.
func (e Entry) NeedsBuild() bool {
	return e.Image == "" && e.Path != "" && slices.ContainsFunc([]string{Dockerfile, PythonCommands, GoCommands}, func(name string) bool {
		return exists(filepath.Join(filepath.Dir(e.Path), name))
	})
}

// PolicyWarnings says where a template's policy protects less than it seems to.
func PolicyWarnings(t *template.Template) []string {
	document, err := policy.Parse(t.Policy)
	if err != nil {
		// An earlier release built it, and its image's server has the last word.
		return []string{"the template " + t.Name + ": " + contract.AsError(err).Message}
	}
	return document.Warnings()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Store is the directory of this machine's templates.
type Store string

// Open returns the configured store, which need not exist.
func Open(settings provider.Settings) Store {
	return Store(cmp.Or(settings(contract.ConfigTemplateDir), filepath.Join(settings(contract.ConfigHome), "templates")))
}

// IsPath reports whether a reference is written as a path.
func IsPath(ref string) bool {
	extension := strings.ToLower(filepath.Ext(ref))
	return strings.HasPrefix(ref, ".") || strings.HasPrefix(ref, "/") || filepath.IsAbs(ref) || extension == ".yaml" || extension == ".yml"
}

// Resolve finds a template by its path, or else by a name among the built ones and then
// the installed ones. One that is found and does not load is an error. An unknown name
// is none: it gets the defaults, and is left to the provider.
func (s Store) Resolve(ref string) (Entry, error) {
	if ref = strings.TrimSpace(ref); IsPath(ref) {
		return s.resolvePath(ref)
	}
	if !slices.Contains(BuiltIn, ref) {
		for _, path := range s.files() {
			if entry, names, err := load(path); slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, ref) }) {
				if err == nil && entry.NeedsBuild() {
					return s.withImage(entry)
				}
				return entry, err
			}
		}
	}
	return Entry{Template: template.New(ref)}, nil
}

func (s Store) resolvePath(path string) (Entry, error) {
	t, err := template.Load(path)
	if err != nil {
		return Entry{}, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, template.FileName)
	}
	if entry := (Entry{Template: t, Path: path}); !entry.NeedsBuild() {
		return entry, nil
	}
	return s.withImage(Entry{Template: t, Path: path})
}

// withImage returns what was built under the entry's name, if anything was.
func (s Store) withImage(entry Entry) (Entry, error) {
	path, err := s.recordPath(entry.Template.Name)
	if err != nil || !exists(path) {
		return entry, nil
	}
	built, _, err := load(path)
	return built, err
}

// files lists the records, and then every template.yaml.
func (s Store) files() []string {
	var records, sources []string
	// The separator lets the store itself be a link. What cannot be read holds no template.
	_ = filepath.WalkDir(string(s)+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && (entry.Name() == "node_modules" || strings.HasPrefix(entry.Name(), ".") && filepath.Clean(path) != filepath.Clean(string(s))):
			return fs.SkipDir
		case filepath.Dir(path) == filepath.Join(string(s), builtDir) && filepath.Ext(path) == ".json":
			records = append(records, path)
		case entry.Name() == template.FileName:
			sources = append(sources, path)
		}
		return nil
	})
	return append(records, sources...)
}

// load also returns the names of a file that is malformed, as far as they can be told.
func load(path string) (entry Entry, names []string, err error) {
	if filepath.Base(path) != template.FileName {
		names = []string{strings.TrimSuffix(filepath.Base(path), ".json")}
		var r record
		if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &r) != nil || r.Version != recordVersion || r.Template == nil {
			return Entry{Path: path}, names, contract.ErrTemplateParse.Errorf("%s is not the record of a template, in version %d", path, recordVersion).
				Suggest("Build the template again, or upgrade abx.")
		}
		r.Path = path
		return r.Entry, append(names, r.Template.Aliases...), nil
	}
	entry, names = Entry{Path: path}, []string{filepath.Base(filepath.Dir(path))}
	if entry.Template, err = template.Load(path); err == nil {
		return entry, slices.Concat([]string{entry.Template.Name}, entry.Template.Aliases, names), nil
	}
	data, _ := os.ReadFile(path)
	for _, line := range regexp.MustCompile(`(?mi)^\x{feff}?(?:name|alias|aliases):(.*(?:\n[ \t]*-.*)*)`).FindAllSubmatch(data, -1) {
		names = append(names, strings.FieldsFunc(string(line[1]), func(r rune) bool { return strings.ContainsRune(" \t\r\n\"'[],", r) })...)
	}
	return entry, names, err
}

// List returns the built templates, and then the installed ones.
func (s Store) List() []Entry {
	entries := []Entry{}
	for _, path := range s.files() {
		entry, names, err := load(path)
		if err != nil {
			entry.Template, entry.Problem = template.New(names[0]), contract.AsError(err).Message
		}
		entries = append(entries, entry)
	}
	return entries
}

// CheckName refuses a name that could not be an image's.
func CheckName(name string) error {
	if !regexp.MustCompile(`^[a-zA-Z0-9]+([._-][a-zA-Z0-9]+)*$`).MatchString(name) || len(name) > 100 || IsPath(name) || slices.Contains(BuiltIn, strings.ToLower(name)) {
		return contract.ErrInvalidArgument.Errorf("a template cannot be built under the name %q", name).
			Suggest("Use up to 100 letters and digits, with single -, _ or . between them, and not the name of a built-in template.")
	}
	return nil
}

func (s Store) recordPath(name string) (string, error) {
	return filepath.Join(string(s), builtDir, strings.ToLower(name)+".json"), CheckName(name)
}

// Record keeps a built template under its name.
func (s Store) Record(entry Entry) error {
	path, err := s.recordPath(entry.Template.Name)
	if err != nil {
		return err
	}
	entry.Path = ""
	return writeJSON(path, record{recordVersion, entry})
}

func writeJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return write(path, data)
}

func write(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return wholefile.Write(path, bytes.NewReader(data), 0o600)
}

// Delete removes every record and installed copy that has the name, and returns their paths.
func (s Store) Delete(name string) (removed []string, err error) {
	for _, path := range s.files() {
		if _, names, _ := load(path); slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) }) {
			if dir := filepath.Dir(path); filepath.Base(path) == template.FileName && dir != filepath.Clean(string(s)) {
				path = dir
			}
			removed, err = append(removed, path), errors.Join(err, os.RemoveAll(path))
		}
	}
	if len(removed) == 0 {
		return nil, NotFound(name)
	}
	return removed, err
}

// NotFound is the error for a name that the store lacks.
func NotFound(name string) error {
	return contract.ErrTemplateNotFound.Errorf("this machine has no template %q", name).
		Suggest("See `abx template list`, or get it with `abx template install`.")
}
