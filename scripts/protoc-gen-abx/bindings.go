package main

import (
	"strconv"

	"google.golang.org/protobuf/compiler/protogen"
)

var (
	contextType    = protogen.GoImportPath("context").Ident("Context")
	readerType     = protogen.GoImportPath("io").Ident("Reader")
	writerType     = protogen.GoImportPath("io").Ident("Writer")
	seq2Type       = protogen.GoImportPath("iter").Ident("Seq2")
	requestType    = protogen.GoImportPath("net/http").Ident("Request")
	responseWriter = protogen.GoImportPath("net/http").Ident("ResponseWriter")
)

// writeBindings gives the server an interface with a method for each endpoint,
// and the routes that call them.
func writeBindings(g *protogen.GeneratedFile, all []endpoint) {
	g.P("// Handlers has a method for each endpoint. It is called after admission.\ntype Handlers interface {")
	for _, e := range all {
		if e.shape == plain {
			continue
		}
		g.P(e.doc(e.name()))
		in, out := e.rpc.Input.GoIdent, e.rpc.Output.GoIdent
		switch e.shape {
		case unary:
			g.P(e.name(), "(", contextType, ", *", in, ") (*", out, ", error)")
		case events:
			g.P(e.name(), "(", contextType, ", *", in, ", func(*", out, ") error) error")
		case upload:
			g.P(e.name(), "(", contextType, ", *", in, ", ", readerType, ") (*", out, ", error)")
		case download:
			g.P(e.name(), "(", contextType, ", *", in, ", ", writerType, ") (*", out, ", error)")
		case socket:
			g.P(e.name(), "(", contextType, ", *", in, ", func() (*", in, ", error), func(*", out, ") error) error")
		}
	}
	for _, group := range plainGroups(all) {
		g.P(group[0].plainInterface())
	}
	g.P("}")
	for _, group := range plainGroups(all) {
		writePlainInterface(g, group)
	}
	g.P("\n// Bind returns the route of every endpoint.\nfunc Bind(h Handlers) []Route {\nreturn []Route{")
	for _, e := range all {
		second := strconv.Quote(e.procedure())
		if e.shape == plain {
			second = "h." + e.errorWriter()
		}
		g.P(e.shape, "(", contractPackage.Ident(e.ident()), ", ", second, ", h.", e.name(), "),")
	}
	g.P("}\n}")
}

// writeClient gives serverclient a method for each endpoint.
func writeClient(g *protogen.GeneratedFile, all []endpoint) {
	for _, e := range all {
		in, out := e.rpc.Input.GoIdent, e.rpc.Output.GoIdent
		var note, parameter, argument, results string
		results = "(*" + g.QualifiedGoIdent(out) + ", error)"
		switch e.shape {
		case plain:
			writePlainMethods(g, e)
			continue
		case events:
			note = "The call is made when the iteration begins, and ends with it."
			results = g.QualifiedGoIdent(seq2Type) + "[*" + g.QualifiedGoIdent(out) + ", error]"
		case upload:
			note = "The bytes are streamed from content. If that is nil they are the request's."
			parameter, argument = ", content "+g.QualifiedGoIdent(readerType), ", content"
		case download:
			note = "The bytes are streamed to content. If that is nil they are put in the reply."
			parameter, argument = ", content "+g.QualifiedGoIdent(writerType), ", content"
		case socket:
			note = "The socket lasts until it is closed or ctx ends."
			results = "(*Socket[*" + g.QualifiedGoIdent(in) + ", *" + g.QualifiedGoIdent(out) + "], error)"
		}
		g.P(e.doc(e.name()))
		if note != "" {
			g.P("// ", note)
		}
		g.P("func (c *Client) ", e.name(), "(ctx ", contextType, ", request *", in, parameter, ") ", results, " {")
		g.P("return ", e.shape, "(ctx, c, ", contractPackage.Ident(e.ident()), ", request, new(", out, ")", argument, ")\n}\n")
	}
}
