package localbuild

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	dockerspec "github.com/moby/docker-image-spec/specs-go/v1"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// stage is one FROM and what follows it. An image is a stage with no parent and no steps.
type stage struct {
	parent *stage
	// image has its settings once the stage is planned, and its layers once it is built.
	image dockerspec.DockerOCIImage
	// args are the build arguments that have been declared so far, and have a value.
	args   map[string]string
	hasCmd bool
	steps  []step

	// files and sandbox are nil until they are needed.
	files   *tree
	sandbox *sandbox
}

// step is an instruction that may change files.
type step struct {
	line int
	text string
	// do returns nil if there is nothing to add.
	do func(ctx context.Context) (*layer, error)
}

func (s step) summary() string {
	const width = 120
	if words := []rune(strings.Join(strings.Fields(s.text), " ")); len(words) > width {
		return string(words[:width]) + "..."
	}
	return s.text
}

// layer is an uncompressed archive in the store.
type layer struct {
	Digest  digest.Digest `json:"digest"`
	Created time.Time     `json:"created"`
}

func newStage(parent *stage) (*stage, error) {
	s := &stage{parent: parent, args: map[string]string{}}
	maps.Copy(s.args, parent.args)
	// Through JSON, the copy shares no map or slice with the parent.
	encoded, err := json.Marshal(parent.image)
	if err != nil {
		return nil, err
	}
	return s, json.Unmarshal(encoded, &s.image)
}

// inheritLayers takes what the parent has built since this stage was planned.
func (s *stage) inheritLayers() {
	from := s.parent.image
	s.image.RootFS.DiffIDs, s.image.History, s.image.Created = slices.Clone(from.RootFS.DiffIDs), slices.Clone(from.History), from.Created
}

func (s *stage) layers() []digest.Digest { return s.image.RootFS.DiffIDs }

// filesOf returns the file system that a stage's layers make so far.
func (j *job) filesOf(ctx context.Context, s *stage) (*tree, error) {
	if s.files != nil {
		return s.files, nil
	}
	files := newTree()
	for _, id := range s.layers() {
		if err := files.addArchive(ctx, fileOpener(j.store.blobPath(id)), true); err != nil {
			return nil, err
		}
	}
	s.files = files
	return files, nil
}

func (j *job) addLayer(ctx context.Context, s *stage, made layer, instruction string) error {
	s.image.RootFS.DiffIDs = append(s.image.RootFS.DiffIDs, made.Digest)
	s.image.History = append(s.image.History, ocispec.History{Created: &made.Created, CreatedBy: instruction})
	s.image.Created = &made.Created
	if s.files == nil {
		return nil
	}
	return s.files.addArchive(ctx, fileOpener(j.store.blobPath(made.Digest)), true)
}

// variables returns the build arguments, and over them the image's variables.
func (s *stage) variables() map[string]string {
	all := maps.Clone(s.args)
	for _, entry := range s.image.Config.Env {
		name, value, _ := strings.Cut(entry, "=")
		all[name] = value
	}
	return all
}

func (s *stage) setEnv(name, value string) {
	env := &s.image.Config.Env
	if i := slices.IndexFunc(*env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }); i >= 0 {
		(*env)[i] = name + "=" + value
	} else {
		*env = append(*env, name+"="+value)
	}
}
