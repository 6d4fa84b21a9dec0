package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

type errorKind struct {
	*abxv1.ErrorSpec
	name, when string
}

func (k errorKind) ident() string { return "Err" + goName(k.name) }

func kindName(enumValue string) string {
	return strings.ToLower(strings.TrimPrefix(enumValue, "ERROR_KIND_"))
}

var standardErrors = map[abxv1.StandardError]protogen.GoIdent{
	abxv1.StandardError_STANDARD_ERROR_NOT_EXIST:   protogen.GoImportPath("io/fs").Ident("ErrNotExist"),
	abxv1.StandardError_STANDARD_ERROR_EXIST:       protogen.GoImportPath("io/fs").Ident("ErrExist"),
	abxv1.StandardError_STANDARD_ERROR_PERMISSION:  protogen.GoImportPath("io/fs").Ident("ErrPermission"),
	abxv1.StandardError_STANDARD_ERROR_UNSUPPORTED: protogen.GoImportPath("errors").Ident("ErrUnsupported"),
	abxv1.StandardError_STANDARD_ERROR_DEADLINE:    protogen.GoImportPath("context").Ident("DeadlineExceeded"),
	abxv1.StandardError_STANDARD_ERROR_CANCELED:    protogen.GoImportPath("context").Ident("Canceled"),
}

func generateErrors(plugin *protogen.Plugin) error {
	var kinds []errorKind
	for _, value := range findEnum(plugin, "abx.v1.ErrorKind").Values[1:] {
		kind := errorKind{
			ErrorSpec: proto.GetExtension(value.Desc.Options(), abxv1.E_Error).(*abxv1.ErrorSpec),
			name:      kindName(string(value.Desc.Name())),
			when:      comment(value.Comments),
		}
		if kind.GetCode() == "" || kind.GetSuggestion() == "" || kind.when == "" {
			return fmt.Errorf("%s needs a code, a suggestion and a comment", value.Desc.Name())
		}
		kinds = append(kinds, kind)
	}
	writeCatalogue(goFile(plugin, "contract/errors_gen.go"), kinds)
	writeClientErrors(goFile(plugin, "client/errors_gen.go"), kinds)
	writeErrorReference(docFile(plugin, "docs/reference/errors.md", "Errors"), kinds)
	return nil
}

func writeCatalogue(g *protogen.GeneratedFile, kinds []errorKind) {
	g.P("// The error catalogue.\nconst (")
	for _, k := range kinds {
		g.P("// ", k.ident(), " is ", k.GetCode(), ". ", k.when)
		g.P(k.ident(), " ErrorKind = ", strconv.Quote(k.name))
	}
	g.P(")\n\nvar catalogue = []errorSpec{")
	for _, k := range kinds {
		var also []string
		for _, parent := range k.GetParents() {
			also = append(also, errorKind{name: kindName(parent.String())}.ident())
		}
		if standard, ok := standardErrors[k.GetStandard()]; ok {
			also = append(also, g.QualifiedGoIdent(standard))
		}
		g.P(fmt.Sprintf("{%s, %q, %d, %q, %q, %q, %q, %q, []error{%s}},", k.ident(), k.GetCode(), k.GetStatus(),
			k.GetType(), k.GetWireCode(), k.GetRpcCode(), k.when, k.GetSuggestion(), strings.Join(also, ", ")))
	}
	g.P("}")
}

func writeClientErrors(g *protogen.GeneratedFile, kinds []errorKind) {
	g.P("// Targets for errors.Is. The contract package has the narrower kinds too.\nconst (")
	for _, k := range kinds {
		if k.GetClient() {
			g.P("// ", k.ident(), " is ", k.GetCode(), ". ", k.when)
			g.P(k.ident(), " = ", contractPackage.Ident(k.ident()))
		}
	}
	g.P(")")
}

func writeErrorReference(g *protogen.GeneratedFile, kinds []errorKind) {
	g.P("Every error is a `*contract.Error` (`client.Error`) with a code, a message and a suggestion. Test for a kind with")
	g.P("`errors.Is(err, contract.ErrFileNotFound)`. A kind also matches the broader ones beside it. The REST column gives the")
	g.P("status, `type` and `code` of the server's reply.")
	kinds = slices.SortedStableFunc(slices.Values(kinds), func(a, b errorKind) int { return cmp.Compare(a.GetCode(), b.GetCode()) })
	for i, k := range kinds {
		if i == 0 || kinds[i-1].GetCode() != k.GetCode() {
			g.P("\n## ", k.GetCode(), "\n\n| Kind | When | Remedy | Also matches | REST |\n|---|---|---|---|---|")
		}
		var also []string
		for _, parent := range k.GetParents() {
			also = append(also, "`"+errorKind{name: kindName(parent.String())}.ident()+"`")
		}
		if standard, ok := standardErrors[k.GetStandard()]; ok {
			also = append(also, "`"+strings.TrimPrefix(string(standard.GoImportPath), "io/")+"."+standard.GoName+"`")
		}
		rest := ""
		if k.GetStatus() != 0 {
			rest = strings.TrimSpace(fmt.Sprintf("%d %s %s", k.GetStatus(), k.GetType(), k.GetWireCode()))
		}
		g.P("| `", k.ident(), "` | ", k.when, " | ", k.GetSuggestion(), " | ", strings.Join(also, ", "), " | ", rest, " |")
	}
}
