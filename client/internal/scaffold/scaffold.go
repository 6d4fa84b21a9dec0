// Package scaffold has the files of a new template.
package scaffold

import (
	"bytes"
	"cmp"
	"embed"
	"os"
	"path/filepath"
	"strings"
	text "text/template"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

// Kind is the language of a template.
type Kind string

// The kinds of template.
const (
	Go      Kind = "go"
	Python  Kind = "python"
	Node    Kind = "node"
	Minimal Kind = "minimal"
)

// Kinds describes each kind.
var Kinds = map[Kind]string{
	Go:      "Named commands in Go, on any Linux image",
	Python:  "Named commands in Python",
	Node:    "Node.js, without named commands",
	Minimal: "A plain Debian",
}

const (
	debianImage = "debian:bookworm-slim"
	goImage     = "golang:1.26"
	nodeImage   = "node:22-slim"
	pythonImage = "python:3.12-slim"
	copyProject = "COPY . ."
)

//go:embed files
var files embed.FS

// Options say what to write.
type Options struct {
	// Name has passed catalog.CheckName.
	Name    string
	Kind    Kind
	Profile template.Profile
	// Project, unless empty, is the directory of a project that goes into the image.
	Project string
}

// Files returns the template's files by name.
func Files(o Options) map[string][]byte {
	data := struct {
		Options
		Base, Version string
		Steps         []string
		Commands      bool
	}{Options: o, Version: contract.Version, Commands: o.Project == "" && (o.Kind == Go || o.Kind == Python)}
	data.Base = map[Kind]string{Python: pythonImage, Node: nodeImage}[o.Kind]
	switch {
	case o.Project != "":
		if data.Steps = append([]string{copyProject}, installSteps(o)...); o.Kind == Go {
			data.Base = goImage
		}
	case o.Kind == Python || o.Kind == Node:
		data.Steps = []string{copyProject}
	}
	data.Base = cmp.Or(o.Profile.Base, data.Base, debianImage)

	names := []string{template.FileName + ".tmpl", catalog.Dockerfile + ".tmpl"}
	if data.Commands {
		names = append(names, map[Kind][]string{Go: {catalog.GoCommands + ".tmpl", "go.mod.tmpl"}, Python: {catalog.PythonCommands}}[o.Kind]...)
	}
	all := map[string][]byte{".dockerignore": []byte(".git\n.env\n.env.*\n.venv\nnode_modules\n__pycache__\n")}
	for _, name := range names {
		var content bytes.Buffer
		if err := text.Must(text.ParseFS(files, "files/"+name)).Execute(&content, data); err != nil {
			panic(err) // the files are ours
		}
		all[strings.TrimSuffix(name, ".tmpl")] = content.Bytes()
	}
	return all
}

// markers are the files that tell a project's language, and how it gets its dependencies.
var markers = []struct {
	file    string
	kind    Kind
	install string
}{
	{"go.mod", Go, "RUN go mod download"},
	{"requirements.txt", Python, "RUN pip install --no-cache-dir -r requirements.txt"},
	{"pyproject.toml", Python, "RUN pip install --no-cache-dir ."},
	{"package-lock.json", Node, "RUN npm ci"},
	{"package.json", Node, "RUN npm install"},
}

// Detect returns the kind of the project in dir.
func Detect(dir string) Kind {
	for _, marker := range markers {
		if _, err := os.Stat(filepath.Join(dir, marker.file)); err == nil {
			return marker.kind
		}
	}
	return Minimal
}

func installSteps(o Options) []string {
	for _, marker := range markers {
		if _, err := os.Stat(filepath.Join(o.Project, marker.file)); err == nil && marker.kind == o.Kind {
			return []string{marker.install}
		}
	}
	return nil
}
