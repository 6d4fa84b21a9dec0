package serve

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// The metadata in which the provider holds what this service knows of a sandbox or a snapshot.
// Sandboxes outlive a release, so these names and their meanings stay.
const (
	ownerMetadata    = e2bapi.ReservedPrefix + "v1.owner"
	templateMetadata = e2bapi.ReservedPrefix + "v1.template"
	aliasMetadata    = e2bapi.ReservedPrefix + "v1.alias"
	buildMetadata    = e2bapi.ReservedPrefix + "v1.build"
	pooledMetadata   = e2bapi.ReservedPrefix + "v1.pooled"
	privateMetadata  = e2bapi.ReservedPrefix + "v1.private"
	nameMetadata     = e2bapi.ReservedPrefix + "v1.name"
	resumeMetadata   = e2bapi.ReservedPrefix + "v1.resume"
	maskMetadata     = e2bapi.ReservedPrefix + "v1.mask"
	volumesMetadata  = e2bapi.ReservedPrefix + "v1.volumes"
	originMetadata   = e2bapi.ReservedPrefix + "v1.origin"
	roomMetadata     = e2bapi.ReservedPrefix + "v1.room" // the reservation under which it was created
)

// sandboxes yields the provider's listing, in which those from a pool have their owners.
func (s *Service) sandboxes(ctx context.Context) iter.Seq2[provider.Info, error] {
	return func(yield func(provider.Info, error) bool) {
		var rows map[string]*store.Sandbox
		for info, err := range s.Provider.List(ctx) {
			if err == nil && wasPooled(info) {
				if rows == nil {
					rows, err = s.liveRows(ctx)
				}
				assign(&info, rows[info.ID])
			}
			if !yield(info, err) {
				return
			}
		}
	}
}

func (s *Service) liveRows(ctx context.Context) (map[string]*store.Sandbox, error) {
	rows, err := s.Store.LiveSandboxes(ctx)
	byID := map[string]*store.Sandbox{}
	for i, row := range rows {
		byID[row.ID] = &rows[i]
	}
	return byID, err
}

func (s *Service) sandboxesOf(ctx context.Context, teamID string) (infos []provider.Info, err error) {
	for info, err := range s.sandboxes(ctx) {
		if err != nil {
			return nil, err
		}
		if info.Metadata[ownerMetadata] == teamID {
			infos = append(infos, info)
		}
	}
	return infos, nil
}

func notFound(id string) error {
	return contract.ErrSandboxNotFound.Errorf("sandbox %q was not found: it was killed, it expired or it never existed", id).
		Suggest("List the live sandboxes, or create one with a longer timeout.")
}

// find returns a sandbox that this service made. Its handle must be released.
func (s *Service) find(ctx context.Context, id string) (*provider.Handle, error) {
	id = strings.ToLower(id) // the e2b provider passes an id on as it was typed
	if id == "" || len(id) > 64 || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return nil, notFound(id)
	}
	handle, err := s.Provider.Connect(ctx, id)
	if err == nil && wasPooled(handle.Info) {
		var row *store.Sandbox
		row, err = s.Store.Sandbox(ctx, id)
		assign(&handle.Info, row)
	}
	if handle != nil && handle.Info.Metadata[ownerMetadata] == "" {
		release(handle)
		handle, err = nil, cmp.Or(err, error(contract.ErrSandboxNotFound))
	}
	if errors.Is(err, contract.ErrSandboxNotFound) {
		return nil, notFound(id)
	}
	return handle, err
}

func release(handle *provider.Handle) {
	if handle.Release != nil {
		handle.Release()
	}
}

// findOwn is find for a caller, to whom another team's sandbox is one that does not exist.
func (s *Service) findOwn(r *request, id string) (*provider.Handle, error) {
	sandbox, err := s.find(r.Context(), id)
	if err == nil && sandbox.Info.Metadata[ownerMetadata] != r.team.ID {
		release(sandbox)
		return nil, notFound(strings.ToLower(id))
	}
	return sandbox, err
}

// owned gives a handler the sandbox in the path.
func (s *Service) owned(handle func(*request, *provider.Handle) error) handler {
	return func(r *request) error {
		sandbox, err := s.findOwn(r, r.PathValue("sandbox"))
		if err != nil {
			return err
		}
		defer release(sandbox)
		return handle(r, sandbox)
	}
}

// able returns the provider as one of its optional interfaces.
func able[T any](s *Service, to string) (T, error) {
	ability, ok := s.Provider.(T)
	if !ok {
		return ability, contract.ErrFeatureNotSupported.Errorf("the %s provider cannot %s", s.Provider.Name(), to)
	}
	return ability, nil
}
