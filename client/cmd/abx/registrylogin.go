package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/cloudtemplate"
	"github.com/agent-sandbox-go/abx/contract"
)

// acrFlags say how to log in to Alibaba Cloud's registry.
type acrFlags struct {
	instance string
	always   bool
}

func (f *acrFlags) addTo(command *cobra.Command) {
	command.Flags().StringVar(&f.instance, "acree-instance-id", "", "the `id` of the Enterprise Edition registry that has the image")
	command.Flags().BoolVar(&f.always, "acr-login", false, "log in with Alibaba Cloud's access key, also to a registry that has a domain of its own or a docker login")
}

// storedLogin returns what `docker login` has stored, or nil.
func storedLogin(registry name.Registry) (*cloudtemplate.Login, error) {
	source, err := authn.DefaultKeychain.Resolve(registry)
	if err != nil {
		return nil, err
	}
	stored, err := source.Authorization()
	if err != nil || stored.Password == "" {
		return nil, err
	}
	return &cloudtemplate.Login{User: stored.Username, Password: stored.Password}, nil
}

// temporaryLogin gets a login for an image in Alibaba Cloud's registry from the access key. It returns nil
// where none is called for. The login is never stored, since it soon expires.
func (a *app) temporaryLogin(ctx context.Context, image string, f acrFlags) (*cloudtemplate.Login, error) {
	reference, err := name.ParseReference(image)
	if err != nil {
		return nil, nil //nolint:nilerr // whoever uses the name says what is wrong with it
	}
	registry := reference.Context().Registry
	region, isEnterprise := cloudtemplate.RegistryRegion(registry.RegistryStr())
	if !f.always {
		if region == "" || isEnterprise && f.instance == "" || a.config.Get(contract.ConfigAccessKeyID) == "" {
			return nil, nil
		}
		if stored, err := storedLogin(registry); stored != nil || err != nil {
			return nil, err
		}
	}
	login, err := cloudtemplate.RegistryLogin(ctx, a.config.Get, cmp.Or(region, a.config.Get(contract.ConfigRegion)), f.instance)
	if !f.always && errors.Is(err, contract.ErrRegistryLogin) { // a public image needs none
		a.note("warning: there is no login to %s: %s", registry, contract.AsError(err).Message)
		return nil, nil
	}
	return login, err
}

// pushFromEngine pushes an engine's image itself, since docker takes a login only by storing it.
func (a *app) pushFromEngine(ctx context.Context, image, target string, login remote.Option) (string, error) {
	tag, err := name.NewTag(target)
	if err != nil {
		return "", contract.ErrInvalidArgument.Errorf("%q is not a name for an image: %w", target, err)
	}
	scratch, err := os.MkdirTemp("", "abx-push")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	archive := filepath.Join(scratch, "image.tar")
	if err := a.engine().Save(ctx, image, archive); err != nil {
		return "", err
	}
	saved, err := tarball.ImageFromPath(archive, nil)
	if err != nil {
		return "", err
	}
	if err := remote.Write(tag, saved, remote.WithContext(ctx), login); err != nil {
		return "", contract.ErrProvider.Errorf("push %s: %w", target, err).Suggest("Check the registry's name, and that the access key may push there.")
	}
	digest, err := saved.Digest()
	return tag.Context().Digest(digest.String()).String(), err
}
