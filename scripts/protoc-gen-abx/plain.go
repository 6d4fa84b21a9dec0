package main

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
)

// plainGroups returns the plain endpoints, group by group.
func plainGroups(all []endpoint) (groups [][]endpoint) {
	for _, e := range all {
		if e.shape != plain {
			continue
		}
		if len(groups) == 0 || groups[len(groups)-1][0].GetGroup() != e.GetGroup() {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], e)
	}
	return groups
}

func (e endpoint) plainInterface() string { return goName(groupName(e.GetGroup())) + "Handlers" }
func (e endpoint) errorWriter() string    { return "Write" + goName(groupName(e.GetGroup())) + "Error" }

// bodiesDir is the package that has the types of a plain endpoint.
func (e endpoint) bodiesDir() string { return "contract/" + groupName(e.GetGroup()) }

func writePlainInterface(g *protogen.GeneratedFile, group []endpoint) {
	first := group[0]
	g.P("\n// ", first.plainInterface(), " has a method for each plain endpoint of its group.\ntype ", first.plainInterface(), " interface {")
	g.P("// ", first.errorWriter(), " replies with an error, a refusal by admission too.")
	g.P(first.errorWriter(), "(", responseWriter, ", error)")
	for _, e := range group {
		g.P(e.doc(e.name()))
		g.P(e.name(), "(", responseWriter, ", *", requestType, ") error")
	}
	g.P("}")
}

// bodyType spells a name such as Session or List[Session] in Go.
func (e endpoint) bodyType(g *protogen.GeneratedFile, name string) string {
	if outer, inner, generic := strings.Cut(name, "["); generic {
		return e.bodyType(g, outer) + "[" + e.bodyType(g, strings.TrimSuffix(inner, "]")) + "]"
	}
	return g.QualifiedGoIdent(protogen.GoImportPath(module + "/" + e.bodiesDir()).Ident(name))
}

// streamsOnRequest reports whether the endpoint has events as well as a reply.
func (e endpoint) streamsOnRequest() bool {
	return e.GetPlain().GetReply() != "" && e.GetPlain().GetEvent() != ""
}

// writePlainMethods gives serverclient a method, and a second for the events of an endpoint that also has a reply.
func writePlainMethods(g *protogen.GeneratedFile, e endpoint) {
	bodies := e.GetPlain()
	var names []string
	for _, parameter := range e.pathParameters() {
		first, rest, more := strings.Cut(parameter, "_")
		if more {
			first += goName(rest)
		}
		names = append(names, first)
	}
	method := func(name, helper, results string, withRequest bool, extra ...string) {
		parameters, request := []string{"ctx " + g.QualifiedGoIdent(contextType)}, "nil"
		if names != nil {
			parameters = append(parameters, strings.Join(names, ", ")+" string")
		}
		if withRequest && bodies.GetRequest() != "" {
			parameters, request = append(parameters, "request *"+e.bodyType(g, bodies.GetRequest())), "request"
		}
		arguments := []string{"ctx", "c", g.QualifiedGoIdent(contractPackage.Ident(e.ident())), request}
		if bodies.GetContent() {
			parameters, arguments = append(parameters, "content "+g.QualifiedGoIdent(writerType)), append(arguments, "content")
		}
		g.P("func (c *Client) ", name, "(", strings.Join(parameters, ", "), ") ", results, " {")
		g.P("return ", helper, "(", strings.Join(slices.Concat(arguments, extra, names), ", "), ")\n}\n")
	}
	stream := func(name, ask string) {
		event := e.bodyType(g, bodies.GetEvent())
		g.P("// The call is made when the iteration begins, and ends with it.")
		method(name, "plainEvents["+event+"]", g.QualifiedGoIdent(seq2Type)+"[*"+event+", error]", true, ask)
	}

	g.P(e.doc(e.name()))
	switch {
	case bodies.GetSocket():
		g.P("// The socket lasts until it is closed or ctx ends.")
		types := "[*" + e.bodyType(g, bodies.GetRequest()) + ", *" + e.bodyType(g, bodies.GetEvent()) + "]"
		method(e.name(), groupName(e.GetGroup())+"Socket", "(*Socket"+types+", error)", false)
	case bodies.GetContent():
		method(e.name(), "plainContent", "error", true)
	case bodies.GetReply() != "":
		reply := e.bodyType(g, bodies.GetReply())
		// The query of a GET that can stream is about its stream.
		method(e.name(), "plainReply["+reply+"]", "(*"+reply+", error)", !e.streamsOnRequest() || e.GetMethod() != "GET")
	case bodies.GetEvent() != "":
		stream(e.name(), "false")
	default:
		method(e.name(), "plainCall", "error", true)
	}
	if e.streamsOnRequest() {
		g.P("// ", e.name(), "Stream is [Client.", e.name(), "] with events in place of the reply.")
		stream(e.name()+"Stream", "true")
	}
}

// writeBodies links the endpoint reference to the Go types.
func writeBodies(g *protogen.GeneratedFile, e endpoint) {
	bodies := e.GetPlain()
	for _, body := range [][2]string{{"Request", bodies.GetRequest()}, {"Reply", bodies.GetReply()}, {"Event", bodies.GetEvent()}} {
		if body[1] != "" {
			g.P("- ", body[0], ": [`", body[1], "`](../../", e.bodiesDir(), ")")
		}
	}
}
