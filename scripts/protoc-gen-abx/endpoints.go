package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// shape is how an endpoint exchanges its messages. It decides the signatures
// of the handler and of the client's method.
type shape string

const (
	unary    shape = "unary"    // one message each way
	events   shape = "events"   // a request, then server-sent events
	upload   shape = "upload"   // the request has content of any length
	download shape = "download" // the reply has
	socket   shape = "socket"   // messages both ways, on a WebSocket
	plain    shape = "plain"    // HTTP without protobuf
)

type endpoint struct {
	*abxv1.Endpoint
	rpc     *protogen.Method
	shape   shape
	summary string
}

func (e endpoint) name() string  { return goName(e.GetId()) }
func (e endpoint) ident() string { return "Endpoint" + e.name() }

func (e endpoint) procedure() string {
	return "/" + string(e.rpc.Parent.Desc.FullName()) + "/" + string(e.rpc.Desc.Name())
}

// doc is the summary as the comment of a Go name.
func (e endpoint) doc(name string) string {
	return "// " + name + " " + strings.ToLower(e.summary[:1]) + e.summary[1:]
}

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

func (e endpoint) pathParameters() (names []string) {
	for _, match := range pathParameter.FindAllStringSubmatch(e.GetPath(), -1) {
		names = append(names, match[1])
	}
	return names
}

func groupName(group abxv1.Group) string {
	return strings.ToLower(strings.TrimPrefix(group.String(), "GROUP_"))
}

func fieldOptions(field *protogen.Field) *abxv1.Field {
	return proto.GetExtension(field.Desc.Options(), abxv1.E_Field).(*abxv1.Field)
}

func hasContent(message *protogen.Message) bool {
	return slices.ContainsFunc(message.Fields, func(field *protogen.Field) bool {
		return fieldOptions(field).GetEncoding() == abxv1.Encoding_ENCODING_CONTENT
	})
}

func generateEndpoints(plugin *protogen.Plugin) error {
	all, err := readEndpoints(plugin)
	if err != nil {
		return err
	}
	writeTable(goFile(plugin, "contract/endpoints_gen.go"), all, findEnum(plugin, "abx.v1.Group"))
	writeBindings(goFile(plugin, "server/internal/route/routes_gen.go"), all)
	universal := universalLimits(plugin)
	writePolicyLimits(goFile(plugin, "contract/policy/limits_gen.go"), universal)
	writeServerLimits(goFile(plugin, "server/internal/limits/limits_gen.go"), universal, all)
	writeClient(goFile(plugin, "client/serverclient/methods_gen.go"), all)
	writeEndpointReference(docFile(plugin, "docs/reference/endpoints.md", "Endpoints"), universal, all)
	return writeOpenAPI(plugin.NewGeneratedFile(module+"/docs/reference/openapi.json", ""), all)
}

// readEndpoints returns every RPC of the abx.v1 package, by group.
func readEndpoints(plugin *protogen.Plugin) ([]endpoint, error) {
	var all []endpoint
	taken := map[string]bool{}
	for _, file := range plugin.Files {
		if file.Desc.Package() != "abx.v1" {
			continue
		}
		for _, service := range file.Services {
			for _, rpc := range service.Methods {
				e, err := readEndpoint(rpc)
				if err != nil {
					return nil, fmt.Errorf("%s %w", rpc.Desc.FullName(), err)
				}
				for _, key := range []string{e.GetId(), e.GetMethod() + " " + pathParameter.ReplaceAllString(e.GetPath(), "{}")} {
					if taken[key] {
						return nil, fmt.Errorf("%s repeats %s", rpc.Desc.FullName(), key)
					}
					taken[key] = true
				}
				all = append(all, e)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b endpoint) int { return cmp.Compare(a.GetGroup(), b.GetGroup()) })
	return all, nil
}

func readEndpoint(rpc *protogen.Method) (endpoint, error) {
	e := endpoint{
		Endpoint: proto.GetExtension(rpc.Desc.Options(), abxv1.E_Endpoint).(*abxv1.Endpoint),
		rpc:      rpc,
		summary:  comment(rpc.Comments),
	}
	if e.GetId() == "" || e.GetMethod() == "" || e.GetPath() == "" || e.GetGroup() == 0 || e.summary == "" {
		return e, fmt.Errorf("needs a comment, and an endpoint option with an id, a method, a path and a group")
	}
	if e.GetPublic() == (len(e.GetScopes()) > 0) {
		return e, fmt.Errorf("must have scopes or be public")
	}
	if e.GetPlain() != nil {
		e.shape = plain
		return e, nil
	}
	if err := cmp.Or(checkFields(rpc.Input), checkFields(rpc.Output)); err != nil {
		return e, fmt.Errorf("cannot be served: %w", err)
	}
	for _, name := range e.pathParameters() {
		if !slices.ContainsFunc(rpc.Input.Fields, func(f *protogen.Field) bool { return string(f.Desc.Name()) == name }) {
			return e, fmt.Errorf("has no request field for {%s}", name)
		}
	}
	switch in, out := rpc.Desc.IsStreamingClient(), rpc.Desc.IsStreamingServer(); {
	case in && out && e.GetMethod() == "WS":
		e.shape = socket
	case in && !out && hasContent(rpc.Input):
		e.shape = upload
	case out && !in && hasContent(rpc.Output):
		e.shape = download
	case out && !in && len(rpc.Output.Oneofs) == 1:
		e.shape = events
	case !in && !out:
		e.shape = unary
	default:
		return e, fmt.Errorf("streams, so it needs a content field, a oneof of events or the method WS")
	}
	return e, nil
}

func writeTable(g *protogen.GeneratedFile, all []endpoint, groups *protogen.Enum) {
	var names, optIn []string
	g.P("// The groups of endpoints.\nconst (")
	for _, value := range groups.Values[1:] {
		name := groupName(abxv1.Group(value.Desc.Number()))
		ident := "Group" + goName(name)
		g.P(ident, " Group = ", strconv.Quote(name))
		names = append(names, ident)
		if proto.GetExtension(value.Desc.Options(), abxv1.E_OptIn).(bool) {
			optIn = append(optIn, ident)
		}
	}
	g.P(")\n\nvar groups = []Group{", strings.Join(names, ", "), "}")
	g.P("\nvar optInGroups = []Group{", strings.Join(optIn, ", "), "}")
	g.P("\n// The ids of the endpoints.\nconst (")
	for _, e := range all {
		g.P(e.doc(e.ident()))
		g.P(e.ident(), " EndpointID = ", strconv.Quote(e.GetId()))
	}
	g.P(")\n\nvar endpoints = []Endpoint{")
	for _, e := range all {
		g.P(fmt.Sprintf("{\nID: %s, Method: %q, Path: %q, Group: Group%s,\nSummary: %q,",
			e.ident(), e.GetMethod(), e.GetPath(), goName(groupName(e.GetGroup())), e.summary))
		var limits []string
		for _, limit := range e.GetLimits() {
			limits = append(limits, fmt.Sprintf("{%q, %s}", limit.GetKey(), number(limit.GetDefault())))
		}
		for _, field := range []struct {
			set  bool
			code string
		}{
			{len(e.GetScopes()) > 0, fmt.Sprintf("Scopes: %#v", e.GetScopes())},
			{e.GetPublic(), "Public: true"},
			{e.GetPathOp() != "", fmt.Sprintf("PathOp: %q", e.GetPathOp())},
			{e.GetRunsPrograms(), "RunsPrograms: true"},
			{e.GetStreaming(), "Streaming: true"},
			{len(limits) > 0, "Limits: []Limit{" + strings.Join(limits, ", ") + "}"},
			{len(e.GetParams()) > 0, fmt.Sprintf("Params: %#v", e.GetParams())},
		} {
			if field.set {
				g.P(field.code, ",")
			}
		}
		g.P("},")
	}
	g.P("}")
}

func number(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }
