package docker

import (
	"cmp"
	"context"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/api/types/registry"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// image returns what the engine knows of an image, which it first pulls if it has to.
func (p *Provider) image(ctx context.Context, reference string, progress func(provider.Progress)) (image.InspectResponse, error) {
	if dir, isLayout := layoutOf(reference); isLayout {
		return p.fromLayout(ctx, dir)
	}
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return image.InspectResponse{}, contract.ErrInvalidArgument.Errorf("%q is not the name of an image", reference).
			Suggest("Give a name such as python:3.13-slim, in lower case.")
	}
	inspected, err := p.engine.ImageInspect(ctx, reference)
	if errdefs.IsNotFound(err) {
		if err := p.pull(ctx, parsed, progress); err != nil {
			return image.InspectResponse{}, p.explainPull(ctx, reference, err)
		}
		inspected, err = p.engine.ImageInspect(ctx, reference)
	}
	return inspected.InspectResponse, p.explain(ctx, "inspect the image "+reference, err)
}

func (p *Provider) pull(ctx context.Context, reference name.Reference, progress func(provider.Progress)) error {
	pulling, err := p.engine.ImagePull(ctx, reference.String(), moby.ImagePullOptions{RegistryAuth: credentials(ctx, reference)})
	if err != nil {
		return err
	}
	defer pulling.Close()
	sum, layers := provider.Progress{Step: "pulling " + reference.String()}, map[string]provider.Progress{}
	for message, err := range pulling.JSONMessages(ctx) {
		if err != nil {
			return err
		}
		if message.Error != nil {
			return message.Error
		}
		before := layers[message.ID]
		now := before
		if message.Status == "Downloading" && message.Progress != nil {
			now.Done, now.Total = message.Progress.Current, message.Progress.Total
		} else if message.Status == "Download complete" {
			now.Done = now.Total
		}
		layers[message.ID] = now
		sum.Done, sum.Total = sum.Done+now.Done-before.Done, sum.Total+now.Total-before.Total
		if progress != nil {
			progress(sum)
		}
	}
	return nil
}

// credentials returns those of `docker login` or `podman login`. A public image needs
// none, so a broken credential helper is not an error.
func credentials(ctx context.Context, reference name.Reference) string {
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, reference.Context())
	if err != nil || authenticator == authn.Anonymous {
		return ""
	}
	found, err := authn.Authorization(ctx, authenticator)
	if err != nil {
		return ""
	}
	encoded, _ := authconfig.Encode(registry.AuthConfig{
		Username: found.Username, Password: found.Password, IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken,
		ServerAddress: reference.Context().RegistryStr(),
	})
	return encoded
}

func (p *Provider) explainPull(ctx context.Context, reference string, err error) error {
	if ctx.Err() != nil || moby.IsErrConnectionFailed(err) {
		return p.explain(ctx, "pull "+reference, err)
	}
	// Engines give most of a registry's refusals as text, under one status.
	for _, refusal := range []string{"not found", "unknown", "denied", "unauthorized", "credentials"} {
		if strings.Contains(strings.ToLower(err.Error()), refusal) {
			return contract.ErrTemplateNotFound.Errorf("pull %s: %w", reference, err).
				Suggest("Check the image's name, and run `docker login` if it is private.")
		}
	}
	return contract.ErrNetwork.Errorf("pull %s: %w", reference, err).Suggest("Check the image's name, and that the engine can reach its registry.")
}

// adopt fills in the defaults that an image brings.
func adopt(spec *provider.Spec, from image.InspectResponse) error {
	if from.Os != "linux" {
		return contract.ErrInvalidArgument.Errorf("the image %s is for %s", spec.Image, from.Os).Suggest("Name a Linux image.")
	}
	if from.Config == nil {
		return nil
	}
	err := templatespec.ApplyLabels(spec, from.Config.Labels)
	spec.User = cmp.Or(spec.User, from.Config.User)
	return err
}
