package service

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
)

const apiVersion = 2

// Health reports that the server is up.
func (s *Service) Health(context.Context, *abxv1.HealthRequest) (*abxv1.HealthResponse, error) {
	return &abxv1.HealthResponse{Status: "ok"}, nil
}

// Capabilities describes the policy as the caller meets it.
func (s *Service) Capabilities(ctx context.Context, _ *abxv1.CapabilitiesRequest) (*abxv1.CapabilitiesResponse, error) {
	identity, rules := admission.From(ctx).Identity, s.config.Gate.Policy()
	reply := &abxv1.CapabilitiesResponse{
		ApiVersion: apiVersion, ServerVersion: strings.TrimPrefix(contract.Version, "v"),
		Groups: map[string]bool{}, GroupSummary: map[string]*abxv1.GroupSummary{}, Endpoints: map[string]*abxv1.Capability{},
		Identity: &abxv1.Identity{Id: identity.ID, Scopes: identity.Scopes},
		Policy:   &abxv1.PolicySummary{Preset: rules.Preset, Revision: rules.Revision, Configured: rules.Configured},
	}
	for _, group := range contract.Groups() {
		reply.Groups[string(group)], reply.GroupSummary[string(group)] = false, &abxv1.GroupSummary{}
	}
	for _, endpoint := range contract.Endpoints() {
		entry, err := s.capability(identity, endpoint)
		if err != nil {
			return nil, err
		}
		reply.Endpoints[string(endpoint.ID)] = entry
		reply.GroupSummary[entry.GetGroup()].Total++
		if entry.GetEnabled() {
			reply.GroupSummary[entry.GetGroup()].Enabled++
			reply.Groups[entry.GetGroup()] = true
		}
	}
	if rules.HasTokens() && slices.Contains(identity.Scopes, "*") {
		reply.Warnings = []string{"This caller has every scope. Give each caller a token with only the scopes that it needs."}
	}
	return reply, nil
}

func (s *Service) capability(identity policy.Identity, endpoint contract.Endpoint) (entry *abxv1.Capability, err error) {
	rule := s.config.Gate.Policy().Rule(endpoint.ID)
	entry = &abxv1.Capability{
		Method: endpoint.Method, Path: endpoint.Path, Group: string(endpoint.Group), Summary: endpoint.Summary,
		Streaming: endpoint.Streaming, Enabled: rule.Enabled, Scopes: rule.Scopes,
	}
	if refusal := contract.AsError(s.config.Gate.Check(identity, endpoint.ID, "")); refusal != nil {
		entry.Reason, entry.Rule = &refusal.WireCode, optional(refusal.Rule)
		return entry, nil
	}
	entry.Allowed = true
	if paths := rule.Paths; endpoint.PathOp != "" {
		entry.Paths = &abxv1.PathRules{Allow: paths.Allow, ReadOnly: paths.ReadOnly, DenyCount: int32(len(paths.Deny)), Symlinks: paths.Symlinks}
	}
	if entry.Limits, err = asStruct(rule.Limits); err == nil {
		entry.Params, err = asStruct(rule.Params)
	}
	return entry, err
}

func asStruct(value any) (*structpb.Struct, error) {
	object := &structpb.Struct{}
	encoded, err := json.Marshal(value)
	if err != nil || string(encoded) == "null" {
		return object, err
	}
	return object, object.UnmarshalJSON(encoded)
}

func optional(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}

// CapabilitiesCheck decides a call without making it.
func (s *Service) CapabilitiesCheck(ctx context.Context, in *abxv1.CapabilitiesCheckRequest) (*abxv1.CapabilitiesCheckResponse, error) {
	return Check(s.config.Gate, admission.From(ctx).Identity, in)
}

// Check is [Service.CapabilitiesCheck] for any identity, with no server running.
func Check(gate *admission.Gate, identity policy.Identity, in *abxv1.CapabilitiesCheckRequest) (*abxv1.CapabilitiesCheckResponse, error) {
	op := admission.Op(in.GetOp())
	if ops := []admission.Op{admission.Read, admission.Write, admission.Delete, admission.Exec}; in.Op != nil && !slices.Contains(ops, op) {
		return nil, contract.ErrInvalidArgument.Errorf("op must be one of %v", ops)
	}
	paths := in.GetPaths()
	if in.Path != nil {
		paths = slices.Concat([]string{in.GetPath()}, paths)
	}
	reply := &abxv1.CapabilitiesCheckResponse{Endpoint: in.GetEndpoint()}
	refusal := contract.AsError(gate.Check(identity, contract.EndpointID(in.GetEndpoint()), op, paths...))
	if reply.Allowed = refusal == nil; !reply.Allowed {
		reply.Code, reply.Reason, reply.Rule = new(cmp.Or(refusal.WireCode, "unknown_endpoint")), &refusal.Message, optional(refusal.Rule)
	}
	return reply, nil
}
