package main

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// universalLimits returns the limits that every endpoint takes.
func universalLimits(plugin *protogen.Plugin) (all []*abxv1.Limit) {
	for _, file := range plugin.Files {
		all = append(all, proto.GetExtension(file.Desc.Options(), abxv1.E_UniversalLimits).([]*abxv1.Limit)...)
	}
	return all
}

// writePolicyLimits tells the policy's parser which limits every endpoint takes.
func writePolicyLimits(g *protogen.GeneratedFile, universal []*abxv1.Limit) {
	var keys []string
	for _, limit := range universal {
		keys = append(keys, strconv.Quote(limit.GetKey()))
	}
	g.P("// universalLimits are the limits that every endpoint takes.")
	g.P("var universalLimits = []string{", strings.Join(keys, ", "), "}")
}

// writeServerLimits gives the server a constant for the name of each limit, and for the defaults that the endpoint table lacks.
func writeServerLimits(g *protogen.GeneratedFile, universal []*abxv1.Limit, all []endpoint) {
	var keys []string
	for _, limit := range universal {
		keys = append(keys, limit.GetKey())
	}
	for _, e := range all {
		for _, limit := range e.GetLimits() {
			keys = append(keys, limit.GetKey())
		}
	}
	slices.Sort(keys)
	g.P("// The limits that a policy may set.\nconst (")
	for _, key := range slices.Compact(keys) {
		g.P(goName(key), " Key = ", strconv.Quote(key))
	}
	g.P(")\n\n// The defaults of the limits that every endpoint takes. A limit that is not here is unlimited.\nconst (")
	for _, limit := range universal {
		if limit.GetDefault() != 0 {
			g.P("Default", goName(limit.GetKey()), " = ", number(limit.GetDefault()))
		}
	}
	g.P(")\n\n// The values of the request fields that a limit caps, when a request leaves them out.\nconst (")
	for _, e := range all {
		writeFieldDefaults(g, e)
	}
	g.P(")")
}

// absentMeans is how a field's comment states a default that is a whole number. The server takes the number from
// there, so the reference cannot disagree with it. If the sentence is reworded, the server no longer compiles.
var absentMeans = regexp.MustCompile(`Absent means (\d+)\.( |$)`)

func writeFieldDefaults(g *protogen.GeneratedFile, e endpoint) {
	for _, field := range e.rpc.Input.Fields {
		name := string(field.Desc.Name())
		match := absentMeans.FindStringSubmatch(comment(field.Comments))
		if match != nil && e.caps(name) {
			g.P("Default", e.name(), goName(name), " = ", match[1])
		}
	}
}

// caps reports whether one of the endpoint's limits applies to a request field: a limit
// of the same name, or for the field timeout any limit in seconds.
func (e endpoint) caps(field string) bool {
	return slices.ContainsFunc(e.GetLimits(), func(limit *abxv1.Limit) bool {
		return limit.GetKey() == field || field == "timeout" && strings.HasSuffix(limit.GetKey(), "_seconds")
	})
}
