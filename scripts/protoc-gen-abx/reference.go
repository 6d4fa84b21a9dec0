package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

func writeEndpointReference(g *protogen.GeneratedFile, universal []*abxv1.Limit, all []endpoint) {
	var keys []string
	for _, limit := range universal {
		keys = append(keys, "`"+limit.GetKey()+"`")
	}
	last := len(keys) - 1
	g.P("Each endpoint is served as REST and, if it has an RPC, over Connect and gRPC. The tables give the REST names and")
	g.P("types. [The server](../server.md) has the rules that hold for all, and [openapi.json](openapi.json) has the same")
	g.P("endpoints for tools. Besides its own limits, each takes ", strings.Join(keys[:last], ", "), " and ", keys[last], ".")
	for i, e := range all {
		if i == 0 || all[i-1].GetGroup() != e.GetGroup() {
			g.P("\n## Group ", groupName(e.GetGroup()), "\n\n", comment(e.rpc.Parent.Comments))
		}
		g.P("\n### ", e.GetId(), "\n\n`", e.GetMethod(), " ", e.GetPath(), "`: ", e.summary, "\n")
		var limits []string
		for _, limit := range e.GetLimits() {
			if limits = append(limits, limit.GetKey()); limit.GetDefault() != 0 {
				limits[len(limits)-1] += "=" + number(limit.GetDefault())
			}
		}
		writeList(g, "Scopes", e.GetScopes())
		writeList(g, "Limits", limits)
		writeList(g, "Params", e.GetParams())
		if e.shape == plain {
			writeBodies(g, e)
			continue
		}
		writeList(g, "RPC", []string{e.procedure()})
		writeFields(g, "Request", e.rpc.Input)
		writeFields(g, map[bool]string{false: "Reply", true: "Event"}[e.shape == events], e.rpc.Output)
	}
}

func writeList(g *protogen.GeneratedFile, title string, items []string) {
	if len(items) > 0 {
		g.P("- ", title, ": `", strings.Join(items, "`, `"), "`")
	}
}

func writeFields(g *protogen.GeneratedFile, title string, message *protogen.Message) {
	if len(message.Fields) > 0 {
		g.P("\n| ", title, " | Type | Notes |\n|---|---|---|")
		writeFieldRows(g, "", message, title == "Request")
	}
}

func writeFieldRows(g *protogen.GeneratedFile, prefix string, message *protogen.Message, request bool) {
	for _, field := range message.Fields {
		options, nested := fieldOptions(field), nestedMessage(field)
		name, notes := prefix+restName(field), comment(field.Comments)
		if request && options.GetRequired() {
			notes = strings.TrimSpace("Required. " + notes)
		}
		switch {
		case options.GetBody() && nested != nil:
			writeFieldRows(g, prefix, nested, request)
			continue
		case options.GetBody():
			g.P("| The body | object | ", notes, " |")
			continue
		}
		kind := typeName(element(field), options)
		if field.Desc.IsList() {
			kind = "array of " + kind
		} else if field.Desc.IsMap() {
			kind = "map of " + kind
		}
		if options.GetNullable() {
			kind += " or null"
		}
		g.P("| `", name, "` | ", kind, " | ", notes, " |")
		if nested != nil {
			writeFieldRows(g, name+".", nested, request)
		}
	}
}

func restName(field *protogen.Field) string {
	return cmp.Or(fieldOptions(field).GetName(), string(field.Desc.Name()))
}

// element is the field itself, or the value of a map.
func element(field *protogen.Field) *protogen.Field {
	if field.Desc.IsMap() {
		return field.Message.Fields[1]
	}
	return field
}

// nestedMessage returns the message of ours that a field holds, or nil.
func nestedMessage(field *protogen.Field) *protogen.Message {
	if message := element(field).Message; message != nil && message.Desc.FullName() != "google.protobuf.Struct" {
		return message
	}
	return nil
}

// jsonTypes has every kind of field that the REST codec knows.
var jsonTypes = map[protoreflect.Kind]string{
	protoreflect.BoolKind: "boolean", protoreflect.Int32Kind: "integer", protoreflect.Int64Kind: "integer",
	protoreflect.DoubleKind: "number", protoreflect.StringKind: "string", protoreflect.BytesKind: "string",
	protoreflect.MessageKind: "object",
}

func typeName(field *protogen.Field, options *abxv1.Field) string {
	if options.GetEncoding() == abxv1.Encoding_ENCODING_JSON {
		return "any"
	}
	return jsonTypes[field.Desc.Kind()]
}

// checkFields refuses what the REST codec cannot carry.
func checkFields(message *protogen.Message, within ...*protogen.Message) error {
	if slices.Contains(within, message) {
		return fmt.Errorf("%s holds itself", message.Desc.FullName())
	}
	for _, field := range message.Fields {
		if jsonTypes[element(field).Desc.Kind()] == "" || field.Desc.IsMap() && field.Desc.MapKey().Kind() != protoreflect.StringKind {
			return fmt.Errorf("%s has a type that REST does not carry", field.Desc.FullName())
		}
		if nested := nestedMessage(field); nested != nil {
			if err := checkFields(nested, append(within, message)...); err != nil {
				return err
			}
		}
	}
	return nil
}
