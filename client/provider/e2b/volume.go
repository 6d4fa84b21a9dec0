package e2b

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"slices"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func volumeOf(v e2bapi.Volume) provider.Volume {
	return provider.Volume{Name: v.Name, CreatedAt: v.CreatedAt}
}

func (c cloud) CreateVolume(ctx context.Context, name string) (provider.Volume, error) {
	var made e2bapi.Volume
	_, err := c.Do(ctx, e2bapi.Call{Method: http.MethodPost, Path: "/volumes", Body: map[string]string{"name": name}, Reply: &made, NotFound: contract.ErrProvider, Once: true})
	return volumeOf(made), err
}

func (c cloud) listVolumes(ctx context.Context) (volumes []e2bapi.Volume, err error) {
	_, err = c.Do(ctx, e2bapi.Call{Method: http.MethodGet, Path: "/volumes", Reply: &volumes, NotFound: contract.ErrProvider})
	return volumes, err
}

// findVolume lists them all, since the API finds a volume only by its id.
func (c cloud) findVolume(ctx context.Context, name string) (e2bapi.Volume, error) {
	volumes, err := c.listVolumes(ctx)
	if err != nil {
		return e2bapi.Volume{}, err
	}
	i := slices.IndexFunc(volumes, func(v e2bapi.Volume) bool { return v.Name == name })
	if i < 0 {
		return e2bapi.Volume{}, contract.ErrResourceNotFound.Errorf("there is no volume %q", name).Suggest("See `abx volume list`.")
	}
	return volumes[i], nil
}

func (c cloud) Volume(ctx context.Context, name string) (provider.Volume, error) {
	found, err := c.findVolume(ctx, name)
	return volumeOf(found), err
}

func (c cloud) Volumes(ctx context.Context) iter.Seq2[provider.Volume, error] {
	return e2bapi.Pages(func(string) (volumes []provider.Volume, next string, err error) {
		listed, err := c.listVolumes(ctx)
		for _, volume := range listed {
			volumes = append(volumes, volumeOf(volume))
		}
		return volumes, "", err
	})
}

func (c cloud) DeleteVolume(ctx context.Context, name string) error {
	found, err := c.findVolume(ctx, name)
	if err != nil {
		return err
	}
	_, err = c.Do(ctx, e2bapi.Call{Method: http.MethodDelete, Path: "/volumes/" + url.PathEscape(found.VolumeID), NotFound: contract.ErrResourceNotFound, Slow: true})
	return err
}
