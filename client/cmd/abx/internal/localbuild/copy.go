package localbuild

import (
	"archive/tar"
	"context"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	mode "github.com/tonistiigi/dchapes-mode"
)

// remoteSource matches what ADD would download or clone.
var remoteSource = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*://|git@)`)

// copying is a COPY or an ADD, with its variables expanded.
type copying struct {
	*job
	instructions.SourcesAndDest
	// from is nil for the context.
	from     *stage
	chown    string
	unpacks  bool
	dest     string
	intoDir  bool
	chmodSet *mode.Set
}

func (p *planner) planCopy(ctx context.Context, s *stage, index int, c *instructions.CopyCommand) (func(context.Context) (*layer, error), error) {
	if c.Parents {
		return nil, unsupported("COPY --parents")
	}
	if len(c.ExcludePatterns) > 0 {
		return nil, unsupported("COPY --exclude")
	}
	from, err := p.findSource(ctx, index, c.From)
	if err != nil {
		return nil, err
	}
	return (&copying{job: p.job, SourcesAndDest: c.SourcesAndDest, from: from, chown: c.Chown}).plan(s, c.Chmod)
}

func (p *planner) planAdd(s *stage, c *instructions.AddCommand) (func(context.Context) (*layer, error), error) {
	for _, source := range c.SourcePaths {
		if remoteSource.MatchString(source) {
			return nil, unsupported("ADD of a URL").Suggest("Fetch it with RUN and curl or git, or use --builder docker.")
		}
	}
	switch {
	case len(c.ExcludePatterns) > 0:
		return nil, unsupported("ADD --exclude")
	case c.Checksum != "":
		return nil, unsupported("ADD --checksum")
	case c.KeepGitDir != nil:
		return nil, unsupported("ADD --keep-git-dir")
	}
	return (&copying{job: p.job, SourcesAndDest: c.SourcesAndDest, chown: c.Chown, unpacks: c.Unpack == nil || *c.Unpack}).plan(s, c.Chmod)
}

func (c *copying) plan(s *stage, chmod string) (func(context.Context) (*layer, error), error) {
	c.dest = s.absolute(c.DestPath)
	c.intoDir = c.DestPath == "" || strings.HasSuffix(c.DestPath, "/") || path.Base(c.DestPath) == "."
	if chmod != "" {
		set, err := mode.ParseWithUmask(chmod, 0)
		if err != nil {
			return nil, mistake("--chmod=%s is neither an octal mode nor one such as u+x", chmod)
		}
		c.chmodSet = &set
	}
	// A file that the context lacks is better found now than after a long RUN.
	if c.from == nil {
		if _, err := c.findSources(c.context); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context) (*layer, error) {
		return c.writeLayer(ctx, s, func(w *layerWriter) error { return c.fill(ctx, w) })
	}, nil
}

// source is a file to copy, and the name that it gets in a directory.
type source struct {
	name string
	*node
}

func (c *copying) findSources(files *tree) ([]source, error) {
	var sources []source
	for _, pattern := range c.SourcePaths {
		names := []string{pattern}
		if strings.ContainsAny(pattern, "*?[") {
			var err error
			if names, err = files.glob(pattern); err != nil {
				return nil, err
			}
		}
		for _, name := range names {
			found, err := findFile(files, name, c.from == nil)
			if err != nil {
				return nil, err
			}
			sources = append(sources, source{path.Base(name), found})
		}
	}
	return sources, nil
}

// findFile follows a link that is named itself. Links inside a directory are copied as links.
func findFile(files *tree, name string, isContext bool) (*node, error) {
	_, found, err := files.resolve(name)
	if err != nil || found != nil {
		return found, err
	}
	if isContext {
		return nil, mistake("%s is not in the build context", name).
			Suggest("Check the name and .dockerignore. Neither .. nor a link can leave the template's directory.")
	}
	return nil, mistake("the stage or image to copy from has no %s", name)
}

// sourceTree returns the files of a stage, or for nil those of the context.
func (j *job) sourceTree(ctx context.Context, from *stage) (*tree, error) {
	if from == nil {
		return j.context, nil
	}
	return j.filesOf(ctx, from)
}

func (c *copying) fill(ctx context.Context, w *layerWriter) error {
	files, err := c.sourceTree(ctx, c.from)
	if err != nil {
		return err
	}
	sources, err := c.findSources(files)
	if err != nil {
		return err
	}
	for _, document := range c.SourceContents {
		sources = append(sources, source{path.Base(document.Path), newFile(document.Data)})
	}
	if c.chown != "" {
		if w.owner, err = w.files.findOwner(c.chown); err != nil {
			return err
		}
	}
	if c.chmodSet != nil {
		w.chmod = c.changeMode
	}
	for _, s := range sources {
		if err := c.place(ctx, w, s, len(sources) > 1); err != nil {
			return err
		}
	}
	return nil
}

func (c *copying) changeMode(header tar.Header) int64 {
	changed := c.chmodSet.Apply(header.FileInfo().Mode())
	bits := int64(changed.Perm())
	for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
		if changed&flag != 0 {
			bits |= bit
		}
	}
	return bits
}

func (c *copying) place(ctx context.Context, w *layerWriter, s source, isOneOfMany bool) error {
	if c.unpacks && s.open != nil {
		unpacked, discard, err := c.unpack(ctx, s.node)
		if err != nil {
			return asMistake(err)
		}
		if unpacked != nil {
			defer discard()
			return w.copyEntries(unpacked.root, c.dest)
		}
	}
	dest, existing, err := w.files.resolve(c.dest)
	switch {
	case err != nil:
		return err
	case s.isDir() && existing == nil && s.node != c.context.root:
		return w.copyTo(s.node, dest) // the directory keeps its own owner and mode
	case s.isDir():
		return w.copyEntries(s.node, dest)
	case c.intoDir || existing.isDir():
		return w.copyTo(s.node, path.Join(dest, s.name))
	case isOneOfMany:
		return mistake("there are several files to copy, so the destination %s must end with /", c.DestPath)
	}
	return w.copyTo(s.node, dest)
}
