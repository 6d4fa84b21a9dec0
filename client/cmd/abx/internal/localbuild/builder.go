// Package localbuild runs a Dockerfile without Docker, and makes an OCI image of it.
//
// A build has two passes. The first reads the whole Dockerfile, fetches the base images and expands
// the variables, so whatever it refuses is refused before anything runs. The second makes the layers.
//
// The files of an image are never unpacked on the host. Layers are tar archives in a store, and a
// stage's file system is a tree in memory that points into them. COPY and ADD read such trees and
// write a new archive, so a link can lead nowhere but into its own tree. RUN sends the tree to a
// local sandbox, and gets back the layer of what the command changed.
package localbuild

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/imagebuild"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// Options configure a [Builder].
type Options struct {
	Settings provider.Settings
	// Network is what RUN may reach.
	Network client.Network
	// Log gets the steps and their output. If it is nil, a failure quotes the end of that.
	Log  io.Writer
	Warn func(warning string)
	// CheckImage, unless nil, may refuse an image that the Dockerfile names, before it is looked for.
	CheckImage func(reference string) error
	// NoCacheMounts refuses cache mounts, whose files other builds share.
	NoCacheMounts bool
}

// Builder builds one template. Any number of them may share a home.
type Builder struct {
	options Options
	store   *store
	// oneID is set once a sandbox with real accounts has proved impossible.
	oneID bool
	// drafts are the images that FROM finds by name, before it looks anywhere else.
	drafts map[string]*stage
	layout string
}

var _ imagebuild.Builder = (*Builder)(nil)

// Open returns a builder. Until it is closed, [Prune] removes nothing.
func Open(ctx context.Context, options Options) (*Builder, error) {
	s, err := openStore(ctx, options.Settings(contract.ConfigHome))
	if err != nil {
		return nil, err
	}
	return &Builder{options: options, store: s, drafts: map[string]*stage{}}, nil
}

// Close lets go of the store.
func (b *Builder) Close() { b.store.close() }

// Layout returns the directory of the image that [Builder.BuildFinal] has made.
func (b *Builder) Layout() string { return b.layout }

// BuildDraft implements [imagebuild.Builder].
func (b *Builder) BuildDraft(ctx context.Context, build imagebuild.Build, name string) (imagebuild.Image, func(), error) {
	var none imagebuild.Image
	if build.Platform != "" {
		if err := checkPlatform(build.Platform); err != nil {
			return none, nil, err
		}
	}
	root, err := os.OpenRoot(build.Dir)
	if err != nil {
		return none, nil, contract.AsError(err)
	}
	defer root.Close()
	// This file goes into the image without a COPY, and must come from the directory too.
	if _, err := root.Stat(catalog.PythonCommands); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return none, nil, unreadable(catalog.PythonCommands, err)
	}
	text, err := readDockerfile(root, build.Dockerfile)
	if err != nil {
		return none, nil, err
	}
	files, err := readContext(root, build.Dockerfile)
	if err != nil {
		return none, nil, err
	}
	j := &job{
		Builder: b, name: cmp.Or(build.Dockerfile, catalog.Dockerfile), dir: build.Dir, context: files,
		args: build.Args, noCache: build.NoCache, log: b.options.Log,
	}
	built, err := j.build(ctx, text, build.Target)
	if err != nil {
		return none, nil, err
	}
	b.drafts[name] = built
	draft := imagebuild.Image{Architecture: runtime.GOARCH}
	draft.Config.WorkingDir, draft.Config.Labels = built.image.Config.WorkingDir, built.image.Config.Labels
	return draft, func() { delete(b.drafts, name) }, nil
}

// BuildFinal implements [imagebuild.Builder].
func (b *Builder) BuildFinal(ctx context.Context, build imagebuild.Build, archive []byte, args map[string]string) (string, error) {
	files := newTree()
	if err := files.addArchive(ctx, func() (io.ReadSeekCloser, error) { return inMemory{bytes.NewReader(archive)}, nil }, false); err != nil {
		return "", err
	}
	text, err := files.readFile(catalog.Dockerfile)
	if err != nil {
		return "", err
	}
	j := &job{Builder: b, name: "the template's own steps", context: files, args: args}
	built, err := j.build(ctx, text, "")
	if err != nil {
		return "", err
	}
	id, layout, err := b.store.export(built, build.Tag)
	if err != nil {
		return "", contract.AsError(err)
	}
	b.layout = layout
	return id.String(), nil
}

type inMemory struct{ *bytes.Reader }

func (inMemory) Close() error { return nil }

// job is the build of one Dockerfile.
type job struct {
	*Builder
	// name is the Dockerfile's, for messages, and dir is where the relative path of an image starts.
	name, dir string
	context   *tree
	args      map[string]string
	noCache   bool
	log       io.Writer // or nil
}

func (j *job) build(ctx context.Context, dockerfile []byte, target string) (*stage, error) {
	stages, err := j.plan(ctx, dockerfile, target)
	if err != nil {
		return nil, err
	}
	for _, s := range stages {
		if err := j.buildStage(ctx, s); err != nil {
			return nil, err
		}
	}
	return stages[len(stages)-1], nil
}

func (j *job) buildStage(ctx context.Context, s *stage) error {
	defer func() {
		if s.sandbox != nil {
			s.sandbox.close(ctx)
		}
	}()
	s.inheritLayers()
	for _, step := range s.steps {
		j.say("[%s:%d] %s", j.name, step.line, step.summary())
		made, err := step.do(ctx)
		if err == nil && made != nil {
			err = j.addLayer(ctx, s, *made, step.text)
		}
		if err != nil {
			return j.failedAt(step.line, err)
		}
	}
	return nil
}

func (j *job) say(format string, args ...any) {
	if j.log != nil {
		fmt.Fprintf(j.log, format+"\n", args...)
	}
}

// failedAt puts the place in the Dockerfile before an error's message.
func (j *job) failedAt(line int, err error) error {
	cause := contract.AsError(err)
	return cause.Kind.Errorf("%s, line %d: %s", j.name, line, cause.Message).Suggest(cause.Suggestion)
}

// unsupported refuses something that Docker would take.
func unsupported(format string, args ...any) *contract.Error {
	return contract.ErrFeatureNotSupported.Errorf("the local builder does not support "+format, args...).Suggest("Leave it out, or use --builder docker.")
}

// mistake refuses something that Docker would refuse too.
func mistake(format string, args ...any) *contract.Error {
	return contract.ErrTemplateParse.Errorf(format, args...).Suggest("Mend the Dockerfile.")
}

// asMistake gives a code to an error of the parser's.
func asMistake(err error) error {
	if _, coded := errors.AsType[*contract.Error](err); coded {
		return err
	}
	return mistake("%v", err)
}
