package localbuild

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	dockerspec "github.com/moby/docker-image-spec/specs-go/v1"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agent-sandbox-go/abx/client/internal/imagesource"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
)

// baseRecord says which image a reference led to.
type baseRecord struct {
	localstate.Versioned
	Image dockerspec.DockerOCIImage `json:"image"`
}

// scratch returns the image that has nothing.
func scratch() *stage {
	s := &stage{}
	s.image.OS, s.image.Architecture = "linux", runtime.GOARCH
	s.image.RootFS = ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{}}
	return s
}

// fetchImage brings an image's layers into the store. A tag that is there is not looked up again.
func (j *job) fetchImage(ctx context.Context, reference string) (*stage, error) {
	if check := j.options.CheckImage; check != nil {
		if err := check(reference); err != nil {
			return nil, err
		}
	}
	from, err := imagesource.Parse(ctx, reference, j.dir)
	if err != nil {
		return nil, err
	}
	recordPath := j.store.path(basesDir, keyOf(from.Key, from.Stamp)+".json")
	known, err := localstate.ReadJSON[baseRecord](recordPath)
	if err == nil && !j.noCache && !slices.ContainsFunc(known.Image.RootFS.DiffIDs, func(id digest.Digest) bool { return !j.store.hasBlob(id) }) {
		return &stage{image: known.Image}, nil
	}
	j.say("Fetching %s", from.Name)
	base := scratch()
	if err := j.download(ctx, from, &base.image); err != nil {
		return nil, imagesource.Explain(ctx, reference, err)
	}
	return base, localstate.WriteJSON(recordPath, baseRecord{localstate.Versioned{Version: localstate.Version}, base.image})
}

func (j *job) download(ctx context.Context, from *imagesource.Source, config *dockerspec.DockerOCIImage) error {
	image, done, err := from.Open(ctx, j.store.path(draftsDir, ""))
	if err != nil {
		return err
	}
	defer done()
	encoded, err := image.RawConfigFile()
	if err != nil {
		return err
	}
	if err := json.Unmarshal(encoded, config); err != nil {
		return err
	}
	if config.OS != "" && config.OS != "linux" || config.Architecture != "" && config.Architecture != runtime.GOARCH {
		return fmt.Errorf("it is built for %s/%s, and this machine is linux/%s", config.OS, config.Architecture, runtime.GOARCH)
	}
	config.OS, config.Architecture, config.RootFS.Type = "linux", runtime.GOARCH, "layers"
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return errors.New("its configuration does not list its layers")
	}
	for i, id := range config.RootFS.DiffIDs {
		if err := j.downloadLayer(ctx, layers[i], id); err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	// Tools match the history to the layers, and an image may come without one.
	if len(config.History) == 0 {
		config.History = make([]ocispec.History, len(layers))
	}
	return nil
}

func (j *job) downloadLayer(ctx context.Context, from v1.Layer, want digest.Digest) error {
	if j.store.hasBlob(want) {
		return nil
	}
	content, err := from.Uncompressed()
	if err != nil {
		return err
	}
	defer content.Close()
	d, err := j.store.newDraft()
	if err != nil {
		return err
	}
	defer d.discard()
	if _, err := io.Copy(d, &meter{ctx: ctx, from: content}); err != nil {
		return err
	}
	if got := d.digester.Digest(); got != want {
		return fmt.Errorf("its digest is %s, not the %s that the image promises", got, want)
	}
	return d.moveTo(j.store.blobPath(want))
}
