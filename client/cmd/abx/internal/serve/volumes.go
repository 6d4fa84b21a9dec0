package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// The defaults of [Config].MaxVolumes and MaxVolumeMiB.
const (
	DefaultMaxVolumes   = 100
	DefaultMaxVolumeMiB = 10 << 10
)

const maxVolumeMounts = 16

// providersName cannot be reached by a caller, who names volumes only within a team.
func providersName(volume store.Volume) string { return "serve-" + volume.ID }

func (s *Service) volumeKeeper() (provider.VolumeKeeper, error) {
	if err := (provider.Spec{Volumes: make([]provider.VolumeMount, 1)}).Check(s.Provider); err != nil {
		return nil, err
	}
	return able[provider.VolumeKeeper](s, "keep volumes")
}

func describeVolume(volume store.Volume) e2bapi.Volume {
	return e2bapi.Volume{VolumeID: volume.ID, Name: volume.Name, CreatedAt: volume.CreatedAt}
}

func (s *Service) replyVolume(r *request, status int, volume store.Volume) error {
	described := describeVolume(volume)
	described.Token = s.volumeToken(volume.ID, r.keyID)
	return r.reply(status, described)
}

func (s *Service) createVolume(r *request) error {
	var body struct{ Name string }
	keeper, err := s.volumeKeeper()
	if err := cmp.Or(err, r.decode(&body), ids.CheckVolumeName(body.Name)); err != nil {
		return err
	}
	// The row comes first, so that a crash leaves nothing that its team cannot see and delete.
	volume, err := s.Store.AddVolume(r.Context(), r.team.ID, body.Name, cmp.Or(s.MaxVolumes, DefaultMaxVolumes))
	if err != nil {
		return err
	}
	if _, err := keeper.CreateVolume(context.WithoutCancel(r.Context()), providersName(volume)); err != nil {
		s.logFailure("forget a volume", s.Store.DeleteVolume(r.Context(), volume.ID))
		return err
	}
	return s.replyVolume(r, http.StatusCreated, volume)
}

func (s *Service) listVolumes(r *request) error {
	volumes, err := s.Store.Volumes(r.Context(), r.team.ID)
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, mapped(volumes, describeVolume))
}

// onVolume gives a handler the volume in the path.
func (s *Service) onVolume(handle func(*request, store.Volume) error) handler {
	return func(r *request) error {
		volume, err := s.Store.Volume(r.Context(), r.PathValue("volume"))
		if volume == nil || volume.TeamID != r.team.ID {
			return cmp.Or(err, volumeNotFound(r.PathValue("volume")))
		}
		return handle(r, *volume)
	}
}

func volumeNotFound(id string) error {
	return contract.ErrResourceNotFound.Errorf("volume %q was not found", id).Suggest("List the team's volumes.")
}

func (s *Service) getVolume(r *request, volume store.Volume) error {
	return s.replyVolume(r, http.StatusOK, volume)
}

func (s *Service) deleteVolume(r *request, volume store.Volume) error {
	keeper, err := s.volumeKeeper()
	if err != nil {
		return err
	}
	switch err := keeper.DeleteVolume(context.WithoutCancel(r.Context()), providersName(volume)); {
	case errors.Is(err, contract.ErrConflict):
		return contract.ErrConflict.Errorf("a sandbox is using the volume %q", volume.Name).Suggest("Kill the sandboxes that have it, paused ones too.")
	case err != nil && !errors.Is(err, contract.ErrResourceNotFound):
		return err
	}
	if err := s.Store.DeleteVolume(r.Context(), volume.ID); err != nil {
		return err
	}
	s.volumeSpace.Delete(volume.ID)
	return r.reply(http.StatusNoContent, nil)
}

// applyVolumes adds to a spec the team's volumes that a create names.
func (s *Service) applyVolumes(r *request, spec *provider.Spec, mounts []e2bapi.VolumeMount) error {
	if len(mounts) == 0 {
		return nil
	}
	if _, err := s.volumeKeeper(); err != nil {
		return err
	}
	if len(mounts) > maxVolumeMounts {
		return contract.ErrInvalidArgument.Errorf("a sandbox may mount %d volumes", maxVolumeMounts)
	}
	volumes, err := s.Store.Volumes(r.Context(), r.team.ID)
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		i := slices.IndexFunc(volumes, func(volume store.Volume) bool { return volume.Name == mount.Name })
		if i < 0 {
			return contract.ErrInvalidArgument.Errorf("volume %q was not found", mount.Name).Suggest("Mount it by its name, not its id.")
		}
		if err := s.checkVolumeFits(r.Context(), volumes[i]); err != nil {
			return err
		}
		spec.Volumes = append(spec.Volumes, provider.VolumeMount{Name: providersName(volumes[i]), Target: mount.Path})
	}
	listed, _ := json.Marshal(mounts) // texts always encode
	spec.Metadata[volumesMetadata] = string(listed)
	return nil
}

func volumeMountsOf(info provider.Info) (mounts []e2bapi.VolumeMount) {
	_ = json.Unmarshal([]byte(info.Metadata[volumesMetadata]), &mounts) // most sandboxes have none
	return mounts
}
