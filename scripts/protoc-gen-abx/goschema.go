package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// goSchemas reads OpenAPI schemas from the source of a package, which also has their descriptions.
type goSchemas struct {
	api   openAPI
	types map[string]*ast.TypeSpec
	// prefix keeps the names apart from those of messages.
	prefix string
	err    error
}

// addBodies describes what a plain endpoint exchanges.
func (api openAPI) addBodies(operation object, e endpoint) error {
	const jsonType = "application/json"
	s := &goSchemas{api: api, types: map[string]*ast.TypeSpec{}, prefix: goName(groupName(e.GetGroup()))}
	if err := s.read(e.bodiesDir()); err != nil || len(s.types) == 0 {
		return err
	}
	bodies, responses := e.GetPlain(), operation["responses"].(object)
	responses["default"] = object{"description": "An error.", "content": media(jsonType, object{"type": "object", "properties": object{"error": s.named("Failure")}})}

	properties := object{}
	if name := bodies.GetRequest(); name != "" && !bodies.GetSocket() {
		properties = s.of(s.lookUp(name).Type, "")["properties"].(object)
	}
	if e.streamsOnRequest() {
		properties["stream"] = object{"type": "boolean", "description": "Asks for events in place of the reply."}
	}
	if e.GetMethod() == "POST" && len(properties) > 0 {
		operation["requestBody"] = object{"content": media(jsonType, object{"type": "object", "properties": properties})}
	} else {
		for _, name := range slices.Sorted(maps.Keys(properties)) {
			parameter := object{"name": name, "in": "query", "schema": properties[name]}
			if properties[name].(object)["type"] == "object" {
				parameter["style"] = "deepObject"
			}
			parameters, _ := operation["parameters"].([]object)
			operation["parameters"] = append(parameters, parameter)
		}
	}

	content := object{}
	if bodies.GetReply() != "" {
		maps.Copy(content, media(jsonType, s.named(bodies.GetReply())))
	}
	if bodies.GetEvent() != "" {
		maps.Copy(content, media("text/event-stream", s.named(bodies.GetEvent())))
	}
	if bodies.GetContent() {
		content = media("application/octet-stream", object{"type": "string", "format": "binary"})
	}
	delete(responses, "200")
	switch {
	case bodies.GetSocket():
		responses["101"] = object{"description": "A WebSocket of JSON frames.", "content": media(jsonType, s.named(bodies.GetEvent()))}
	case len(content) > 0:
		responses["200"] = object{"description": "Success.", "content": content}
	case bodies.GetRequest() != "":
		responses["202"] = object{"description": "Accepted."}
	}
	return s.err
}

func (s *goSchemas) read(dir string) error {
	names, _ := filepath.Glob(dir + "/*.go") // The pattern is well formed.
	for _, name := range names {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			return err
		}
		for _, declaration := range file.Decls {
			if group, ok := declaration.(*ast.GenDecl); ok && group.Tok == token.TYPE {
				spec := group.Specs[0].(*ast.TypeSpec)
				spec.Doc, s.types[spec.Name.Name] = group.Doc, spec
			}
		}
	}
	return nil
}

func (s *goSchemas) lookUp(name string) *ast.TypeSpec {
	if spec := s.types[name]; spec != nil {
		return spec
	}
	s.err = fmt.Errorf("the contract has no type %s", name)
	return &ast.TypeSpec{Type: &ast.StructType{Fields: &ast.FieldList{}}}
}

// named refers to a type such as Session or List[Session].
func (s *goSchemas) named(name string) object {
	outer, argument, _ := strings.Cut(strings.TrimSuffix(name, "]"), "[")
	key, spec := s.prefix+argument+outer, s.lookUp(outer)
	if s.api.schemas[key] == nil {
		s.api.schemas[key] = describe(s.of(spec.Type, argument), spec.Doc)
	}
	return reference(key)
}

func describe(schema object, doc *ast.CommentGroup) object {
	if doc != nil && schema["$ref"] == nil {
		schema["description"] = strings.Join(strings.Fields(doc.Text()), " ")
	}
	return schema
}

var goTypes = map[string]string{"string": "string", "bool": "boolean", "int": "integer", "int64": "integer", "float64": "number"}

// of returns the schema of a type, in which T stands for argument.
func (s *goSchemas) of(expression ast.Expr, argument string) object {
	switch t := expression.(type) {
	case *ast.Ident:
		if goTypes[t.Name] != "" {
			return object{"type": goTypes[t.Name]}
		}
		if t.Name == "T" {
			return s.named(argument)
		}
		return s.named(t.Name)
	case *ast.StarExpr:
		schema := s.of(t.X, argument)
		if schema["$ref"] != nil {
			schema = object{"allOf": []object{schema}}
		}
		schema["nullable"] = true
		return schema
	case *ast.ArrayType:
		if element, ok := t.Elt.(*ast.Ident); ok && element.Name == "byte" {
			return object{"type": "string", "format": "byte"}
		}
		return object{"type": "array", "items": s.of(t.Elt, argument)}
	case *ast.MapType:
		return object{"type": "object", "additionalProperties": s.of(t.Value, argument)}
	case *ast.StructType:
		properties := object{}
		for _, field := range t.Fields.List {
			if field.Tag == nil {
				maps.Copy(properties, s.of(s.lookUp(fmt.Sprint(field.Type)).Type, argument)["properties"].(object))
			} else if name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ","); name != "-" {
				properties[name] = describe(s.of(field.Type, argument), field.Doc)
			}
		}
		return object{"type": "object", "properties": properties}
	}
	return object{"nullable": true} // json.RawMessage
}
