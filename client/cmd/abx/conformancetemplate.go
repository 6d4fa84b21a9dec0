package main

import (
	"cmp"
	"context"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/agent-sandbox-go/abx/client/internal/imagebuild"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/client/provider/microvm"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

const registryTimeout = 20 * time.Second

// templateOf finds a sandbox's template by its name or in its image's label, or returns nil.
func (r *conformanceRun) templateOf(ctx context.Context, providerName string, info provider.Info) (*template.Template, error) {
	if name := cmp.Or(r.spec.Template, info.Template); name != "" {
		if entry, err := r.templates().Resolve(name); err != nil || entry.Path != "" {
			return entry.Template, err
		}
	}
	if info.Image == "" {
		return nil, nil
	}
	var labels map[string]string
	var err error
	switch providerName {
	case local.Name, microvm.Name:
		labels, err = r.cachedLabels(ctx, info.Image)
	case docker.Name:
		var inspected imagebuild.Image
		inspected, err = r.engine().Inspect(ctx, info.Image)
		labels = inspected.Config.Labels
	default:
		labels, err = registryLabels(ctx, info.Image)
	}
	if err != nil {
		r.note("warning: no smoke list is run, since the image's label cannot be read: %s", contract.AsError(err).Message)
	}
	return templatespec.FromLabels(labels)
}

func (r *conformanceRun) cachedLabels(ctx context.Context, reference string) (map[string]string, error) {
	root, err := localstate.At(r.config.Get(contract.ConfigHome))
	if err != nil {
		return nil, err
	}
	image, err := localstate.OpenImage(ctx, root, reference, nil)
	if err != nil {
		return nil, err
	}
	localstate.Release(image.Hold)
	return image.Labels, nil
}

// registryLabels reads an image that a cluster has pulled, and this machine has not.
func registryLabels(ctx context.Context, image string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	reference, err := name.ParseReference(image)
	if err != nil {
		return nil, err
	}
	found, err := remote.Image(reference, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return nil, err
	}
	config, err := found.ConfigFile()
	if err != nil {
		return nil, err
	}
	return config.Config.Labels, nil
}
