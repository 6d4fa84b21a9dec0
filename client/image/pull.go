package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"

	"github.com/agent-sandbox-go/abx/client/internal/imagesource"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// open returns a held image. Unless refresh is set, one that the cache knows by this
// reference is taken as it is.
func (c *Cache) open(ctx context.Context, reference string, refresh bool, progress func(provider.Progress)) (*localstate.Image, error) {
	if err := c.root.Prepare(); err != nil {
		return nil, err
	}
	from, err := imagesource.Parse(ctx, reference, "")
	if err != nil {
		return nil, err
	}
	aliasPath := c.aliasPath(from.Key)
	if known, err := localstate.ReadJSON[alias](aliasPath); err == nil && known.Stamp == from.Stamp && !refresh {
		if image, err := c.root.HoldImage(known.ID); err == nil {
			return image, nil
		}
	}
	if progress == nil {
		progress = func(provider.Progress) {}
	}
	image, err := c.fetch(ctx, from, progress)
	if err != nil {
		return nil, imagesource.Explain(ctx, reference, err)
	}
	known := alias{Versioned: image.Versioned, Reference: from.Name, Stamp: from.Stamp, ID: image.ID}
	if err := writeAlias(aliasPath, known); err != nil {
		localstate.Release(image.Hold)
		return nil, contract.AsError(err)
	}
	return image, nil
}

func writeAlias(path string, a alias) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return localstate.WriteJSON(path, a)
}

func (c *Cache) fetch(ctx context.Context, from *imagesource.Source, progress func(provider.Progress)) (*localstate.Image, error) {
	progress(provider.Progress{Step: "finding " + from.Name})
	image, done, err := from.Open(ctx, string(c.root))
	if err != nil {
		return nil, err
	}
	defer done()
	// The id is computed here, whatever the source says it is.
	raw, err := image.RawConfigFile()
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(raw)
	id := hex.EncodeToString(sum[:])
	for {
		cached, err := c.root.HoldImage(id)
		if err == nil && !hasOwners(cached.Dir()) {
			if err := addOwners(ctx, cached.Dir(), image, from.IsRemote, progress); err != nil {
				localstate.Release(cached.Hold)
				return nil, err
			}
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, localstate.ErrBusy) {
			return cached, err
		}
		held, err := localstate.Claim(filepath.Join(c.root.Images(), id))
		switch {
		case errors.Is(err, localstate.ErrBusy): // another is unpacking it
			err = localstate.Wait(ctx)
		case err == nil:
			err = install(ctx, held, image, from.IsRemote, progress)
			localstate.Release(held)
		}
		if err != nil {
			return nil, err
		}
	}
}

// install unpacks an image into its seized directory, or leaves nothing.
func install(ctx context.Context, dir *os.File, image v1.Image, isRemote bool, progress func(provider.Progress)) (err error) {
	manifestPath, treeDir := filepath.Join(dir.Name(), control.ManifestFile), filepath.Join(dir.Name(), control.TreeDir)
	if _, err := os.Lstat(manifestPath); err == nil {
		return nil
	}
	defer func() {
		if err != nil {
			_ = discard(dir.Name()) // or a prune does
		}
	}()
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	if config.OS != "" && config.OS != "linux" || config.Architecture != "" && config.Architecture != runtime.GOARCH {
		return fmt.Errorf("it is built for %s/%s, and this machine is linux/%s", config.OS, config.Architecture, runtime.GOARCH)
	}
	tree, err := unpackLayers(ctx, treeDir, image, isRemote, progress)
	if err != nil {
		return err
	}
	if err := tree.owners.write(dir.Name()); err != nil {
		return err
	}
	// After a power cut, a manifest must not vouch for files that never reached the disk.
	if err := localstate.Flush(dir); err != nil {
		return err
	}
	return localstate.WriteJSON(manifestPath, localstate.Image{
		Versioned: localstate.Versioned{Version: localstate.Version}, ID: filepath.Base(dir.Name()),
		Env: config.Config.Env, User: config.Config.User, Workdir: config.Config.WorkingDir, Labels: config.Config.Labels,
		SizeBytes: tree.bytes, PulledAt: time.Now().UTC(),
	})
}

// unpackLayers applies an image's layers in a new directory. The tree that it returns is closed.
func unpackLayers(ctx context.Context, dir string, image v1.Image, isRemote bool, progress func(provider.Progress)) (*tree, error) {
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	layers, err := image.Layers()
	if err != nil {
		return nil, err
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return nil, errors.New("its configuration does not list its layers")
	}
	tree, err := newTree(dir)
	if err != nil {
		return nil, err
	}
	defer tree.close()
	for i, layer := range layers {
		m := &meter{ctx: ctx, report: progress, Progress: provider.Progress{Step: fmt.Sprintf("unpacking layer %d of %d", i+1, len(layers))}}
		if err := applyLayer(tree, layer, config.RootFS.DiffIDs[i], m, isRemote); err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return tree, nil
}

// applyLayer checks the layer against the configuration, since that is what the cache
// knows the image by.
func applyLayer(tree *tree, layer v1.Layer, want v1.Hash, m *meter, isRemote bool) error {
	content, err := m.open(layer, isRemote)
	if err != nil {
		return err
	}
	defer content.Close()
	hash := sha256.New()
	stream := io.TeeReader(content, hash)
	if err := tree.apply(stream); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(stream, maxPadding)); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want.Hex {
		return fmt.Errorf("its digest is sha256:%s, not the %s that the image promises", got, want)
	}
	m.report(m.Progress)
	return nil
}

// meter reports the progress of one layer, and stops it when its context ends.
type meter struct {
	io.ReadCloser
	provider.Progress
	ctx      context.Context
	report   func(provider.Progress)
	reported time.Time
}

// open counts a registry's layer as it is downloaded, where the total is known.
func (m *meter) open(layer v1.Layer, isRemote bool) (content io.ReadCloser, err error) {
	if !isRemote {
		m.ReadCloser, err = layer.Uncompressed()
		return m, err
	}
	if m.Total, err = layer.Size(); err != nil {
		return nil, err
	}
	metered, err := partial.CompressedToLayer(meteredLayer{layer, m})
	if err != nil {
		return nil, err
	}
	return metered.Uncompressed()
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.ReadCloser.Read(p)
	if m.Done += int64(n); time.Since(m.reported) > 100*time.Millisecond {
		m.reported = time.Now()
		m.report(m.Progress)
	}
	return n, err
}

type meteredLayer struct {
	partial.CompressedLayer
	meter *meter
}

func (l meteredLayer) Compressed() (content io.ReadCloser, err error) {
	l.meter.ReadCloser, err = l.CompressedLayer.Compressed()
	return l.meter, err
}
