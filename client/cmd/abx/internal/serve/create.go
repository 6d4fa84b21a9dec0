package serve

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// unversionedTimeout is the default lifetime on the routes without /v2.
	unversionedTimeout = 15 * time.Second
	maxForks           = 20
	maxMetadataBytes   = 32 << 10
)

func (s *Service) lifetime(r *request, seconds *int64) (time.Duration, error) {
	switch {
	case seconds == nil && strings.HasPrefix(r.URL.Path, "/v2/"):
		return min(provider.DefaultLifetime, s.MaxLifetime), nil
	case seconds == nil:
		return unversionedTimeout, nil
	case *seconds < 0 || *seconds > int64(s.MaxLifetime.Seconds()):
		return 0, contract.ErrInvalidArgument.Errorf("the timeout must be from 0 to %.0f seconds", s.MaxLifetime.Seconds())
	}
	return max(time.Duration(*seconds)*time.Second, time.Millisecond), nil
}

// unsupported holds the parts of a request that no provider can honour.
type unsupported struct {
	MCP, IAM, EgressProxy map[string]json.RawMessage
	Network               *unsupported
}

func (r *request) refuseUnsupported() error {
	var body unsupported
	if err := r.decode(&body); err != nil {
		return err
	}
	for part := &body; part != nil; part = part.Network {
		for field, asked := range map[string]bool{
			"mcp": part.MCP != nil,
			"iam": len(part.IAM) > 0, "egressProxy": len(part.EgressProxy) > 0,
		} {
			if asked {
				return contract.ErrFeatureNotSupported.Errorf("abx serve does not support %s", field).Suggest("Leave it out.")
			}
		}
	}
	return nil
}

// networkOf reads E2B's rules, in which the allow list only makes exceptions to the deny list.
func (s *Service) networkOf(rules e2bapi.Network) (provider.Network, error) {
	closed := slices.Contains(rules.DenyOut, e2bapi.AllTraffic) || rules.AllowInternetAccess != nil && !*rules.AllowInternetAccess
	switch {
	case !closed:
		return provider.Network{Deny: rules.DenyOut, RequestRules: requestRulesOf(rules.Rules)}, nil
	case len(rules.AllowOut) == 0:
		return provider.Network{Off: true, RequestRules: requestRulesOf(rules.Rules)}, nil
	}
	if i := slices.IndexFunc(rules.AllowOut, isAddress); i >= 0 && !s.AllowAddresses {
		return provider.Network{}, contract.ErrInvalidArgument.Errorf("allowOut takes only domains here, not %s", rules.AllowOut[i]).
			Suggest("An address could open the service's own network. Its operator can permit them with --allow-addresses.")
	}
	return provider.Network{Allow: rules.AllowOut, RequestRules: requestRulesOf(rules.Rules)}, nil
}

func isAddress(entry string) bool {
	entry = strings.TrimSpace(entry)
	if host, _, err := net.SplitHostPort(entry); err == nil {
		entry = host
	}
	return strings.ContainsAny(entry, ":/") || strings.Trim(entry, "0123456789.") == ""
}

// specOf returns what the caller has asked for, with the name that they gave as the template.
func (s *Service) specOf(r *request) (spec provider.Spec, err error) {
	var body e2bapi.NewSandbox
	if err := cmp.Or(r.decode(&body), r.refuseUnsupported()); err != nil {
		return spec, err
	}
	spec = provider.Spec{
		Template: body.TemplateID, Env: body.EnvVars, Metadata: e2bapi.Visible(body.Metadata),
		User: body.Metadata[e2bapi.UserMetadata], Workdir: body.Metadata[e2bapi.WorkdirMetadata],
	}
	spec.Metadata[ownerMetadata], spec.Metadata[templateMetadata] = r.team.ID, body.TemplateID
	if key := body.Metadata[e2bapi.RetryKeyMetadata]; key != "" {
		spec.RetryKey = r.team.ID + key
	}
	if err := s.applyVolumes(r, &spec, body.VolumeMounts); err != nil {
		return spec, err
	}
	// A create from a pool never reaches the client's own check.
	size := 0
	for key, value := range spec.Metadata {
		size += len(key) + len(value)
	}
	if size > maxMetadataBytes {
		return spec, contract.ErrInvalidArgument.Errorf("the metadata has %d bytes, and the limit is %d", size, maxMetadataBytes)
	}
	rules := *cmp.Or(body.Network, &e2bapi.Network{})
	rules.AllowInternetAccess = cmp.Or(body.AllowInternetAccess, rules.AllowInternetAccess)
	if rules.AllowPublicTraffic != nil && !*rules.AllowPublicTraffic {
		spec.Metadata[privateMetadata] = "true"
	}
	if err := applyHostMask(&spec, rules.MaskRequestHost); err != nil {
		return spec, err
	}
	if spec.Network, err = s.networkOf(rules); err != nil {
		return spec, err
	}
	if spec.Lifetime, err = s.lifetime(r, body.Timeout); err != nil {
		return spec, err
	}
	err = s.applyLifecycle(&spec, body)
	return spec, err
}

func (s *Service) create(r *request) error {
	spec, err := s.specOf(r)
	if err != nil {
		return err
	}
	room, err := s.reserve(r.Context(), r.caller, store.Claim{Count: 1, RetryKey: spec.RetryKey})
	if err != nil {
		return err
	}
	defer room.release()
	handle := room.existing
	if handle == nil {
		if handle, err = s.fill(r, room, spec); err != nil {
			return err
		}
	}
	defer release(handle)
	return r.reply(http.StatusCreated, s.withTokens(r, handle))
}

// fill puts a sandbox into the room that was reserved for it.
func (s *Service) fill(r *request, room *room, asked provider.Spec) (handle *provider.Handle, err error) {
	from, err := s.chooseSource(r, asked.Template)
	if err != nil {
		return nil, err
	}
	if pool := s.poolFor(from, asked); pool != nil {
		handle, err = s.takePooled(r.Context(), pool, s.combine(from, asked))
	} else {
		asked.Metadata[roomMetadata] = room.id
		handle, err = s.start(r.Context(), s.combine(from, asked))
	}
	if err != nil {
		return nil, err
	}
	if err := room.settle(handle); err != nil {
		release(handle)
		return nil, err
	}
	if s.metrics.created.Inc(); from.template != nil {
		s.logFailure("count a use of a template", s.Store.NoteSpawn(r.Context(), from.template.ID))
	}
	return handle, nil
}

// combine lays what the caller has asked for over what the source brings.
func (s *Service) combine(from source, asked provider.Spec) provider.Spec {
	spec := s.spec(from)
	maps.Copy(spec.Env, asked.Env)
	spec.User, spec.Workdir = cmp.Or(asked.User, spec.User), cmp.Or(asked.Workdir, spec.Workdir)
	spec.Metadata, spec.Network, spec.Lifetime, spec.RetryKey = asked.Metadata, asked.Network, asked.Lifetime, asked.RetryKey
	spec.Lifecycle, spec.Volumes = asked.Lifecycle, asked.Volumes
	if from.template != nil {
		spec.Metadata[templateMetadata], spec.Metadata[aliasMetadata], spec.Metadata[buildMetadata] = from.template.ID, from.template.Name, from.buildID
	}
	if from.origin != "" {
		spec.Metadata[originMetadata] = from.origin
	}
	return spec
}

func (s *Service) start(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	sb, err := s.client.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	return s.handleOf(ctx, sb)
}

// handleOf closes a new sandbox's client, and returns its handle. The client applies templates, and the provider has the token.
func (s *Service) handleOf(ctx context.Context, sb *client.Sandbox) (*provider.Handle, error) {
	defer sb.Close()
	_, id, _ := strings.Cut(sb.ID(), ":")
	handle, err := s.Provider.Connect(ctx, id)
	if err != nil {
		return nil, errors.Join(err, sb.Kill(ctx))
	}
	return handle, nil
}

func (s *Service) fork(r *request, source *provider.Handle) error {
	var body e2bapi.Fork
	if err := r.decode(&body); err != nil {
		return err
	}
	count := *cmp.Or(body.Count, new(1))
	if count < 1 || count > maxForks {
		return contract.ErrInvalidArgument.Errorf("count must be from 1 to %d", maxForks)
	}
	lifetime, err := s.lifetime(r, cmp.Or(body.Timeout, e2bapi.Seconds(min(provider.DefaultLifetime, s.MaxLifetime))))
	forker, unable := able[provider.Forker](s, "fork a sandbox")
	if err := cmp.Or(err, unable); err != nil {
		return err
	}
	room, err := s.reserve(r.Context(), r.caller, store.Claim{Count: count})
	if err != nil {
		return err
	}
	defer room.release()
	handles, err := forker.Fork(r.Context(), source.Info.ID, count)
	if err != nil {
		return err
	}
	var outcomes []e2bapi.Forked
	var made []*provider.Handle
	for _, handle := range handles {
		defer release(handle)
		handle.Info.Metadata, handle.Info.Deadline = source.Info.Metadata, time.Now().Add(lifetime)
		if err := s.Provider.SetLifetime(r.Context(), handle.Info.ID, lifetime); err != nil {
			_ = s.Provider.Kill(context.WithoutCancel(r.Context()), handle.Info.ID) // or its own deadline does
			outcomes = append(outcomes, e2bapi.Forked{Error: &e2bapi.Error{Code: statusOf(err), Message: contract.AsError(err).Message}})
			continue
		}
		s.metrics.created.Inc()
		made, outcomes = append(made, handle), append(outcomes, e2bapi.Forked{Sandbox: new(s.withTokens(r, handle))})
	}
	if err := room.settle(made...); err != nil {
		return err
	}
	return r.reply(http.StatusCreated, outcomes)
}
