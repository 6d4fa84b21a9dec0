package imagebuild

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	binDir     = "/usr/local/bin/"
	policyFile = "/etc/agent-sandbox/server-policy.json"
)

// overlay is the build that lays the server and the template over the author's image.
type overlay struct {
	context *bytes.Buffer
	// args carry the template's texts, so that none is read as Dockerfile syntax.
	args map[string]string

	dockerfile bytes.Buffer
	archive    *tar.Writer
	err        error
}

func newOverlay(b Build, from string, base Image, server string) (*overlay, error) {
	o := &overlay{context: &bytes.Buffer{}, args: map[string]string{}}
	o.archive = tar.NewWriter(o.context)
	t, env := b.Template, templatespec.Env(b.Template)
	name, alias := path.Base(control.InjectedServer), path.Base(control.InjectedAlias)

	o.line("FROM %s", from)
	o.add(tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755}, nil)
	o.add(tar.Header{Name: "bin/" + name, Mode: 0o755}, o.read(server))
	o.add(tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + alias, Linkname: name, Mode: 0o777}, nil)
	o.line("COPY bin/ %s", binDir)
	if b.has(catalog.GoCommands) {
		env[control.ProgramEnv] = binDir + name
		o.line("LABEL %s=%s", control.ServerLabel, binDir+name)
	}
	if t.Workdir != "" {
		o.line("WORKDIR %s", o.text(t.Workdir))
	}
	if b.has(catalog.PythonCommands) {
		env[control.CommandsEnv] = path.Join(cmp.Or(t.Workdir, base.Config.WorkingDir, b.Profile.Workdir), catalog.PythonCommands)
		o.add(tar.Header{Name: "commands", Mode: 0o644}, o.read(filepath.Join(b.Dir, catalog.PythonCommands)))
		o.line("COPY commands %s", o.text(env[control.CommandsEnv]))
	}
	if t.Policy != nil {
		o.add(tar.Header{Name: "policy", Mode: 0o644}, t.Policy)
		o.line("COPY policy %s", policyFile)
	}
	for _, variable := range slices.Sorted(maps.Keys(env)) {
		o.line(`ENV %s="%s"`, variable, o.text(env[variable]))
	}
	if t.User != "" {
		o.line("USER %s", o.text(t.User))
	}
	label, err := templatespec.Label(t)
	o.line(`LABEL %s="%s"`, control.TemplateLabel, o.text(label))
	o.add(tar.Header{Name: catalog.Dockerfile, Mode: 0o644}, o.dockerfile.Bytes())
	return o, cmp.Or(err, o.err, o.archive.Close())
}

func (o *overlay) line(format string, args ...any) { fmt.Fprintf(&o.dockerfile, format+"\n", args...) }

// text declares a build argument, and returns what expands to it.
func (o *overlay) text(value string) string {
	if strings.Trim(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/_.:") == "" {
		return value
	}
	name := fmt.Sprint("ABX_TEXT_", len(o.args))
	o.args[name] = value
	o.line("ARG %s", name)
	return "${" + name + "}"
}

func (o *overlay) read(file string) []byte {
	content, err := os.ReadFile(file)
	o.err = cmp.Or(o.err, err)
	return content
}

func (o *overlay) add(header tar.Header, content []byte) {
	header.Size = int64(len(content))
	o.err = cmp.Or(o.err, o.archive.WriteHeader(&header))
	_, err := o.archive.Write(content)
	o.err = cmp.Or(o.err, err)
}
