package main

import (
	"encoding/json"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

type object = map[string]any

// openAPI collects the schemas that the operations refer to.
type openAPI struct{ schemas object }

func writeOpenAPI(g *protogen.GeneratedFile, all []endpoint) error {
	text, integer := object{"type": "string"}, object{"type": "integer"}
	api := openAPI{object{"Error": object{"type": "object", "required": []string{"error", "type"}, "properties": object{
		"error": text, "type": text, "code": text, "endpoint": text, "rule": text, "scope": text, "identity": text,
		"limit": integer, "retry_after": integer, "kind": text, "suggestion": text,
	}}}}
	paths := map[string]object{}
	for _, e := range all {
		if paths[e.GetPath()] == nil {
			paths[e.GetPath()] = object{}
		}
		operation := api.operation(e)
		if e.shape == plain {
			if err := api.addBodies(operation, e); err != nil {
				return err
			}
		}
		paths[e.GetPath()][strings.ToLower(strings.Replace(e.GetMethod(), "WS", "GET", 1))] = operation
	}
	encoder := json.NewEncoder(g)
	encoder.SetIndent("", " ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(object{
		"openapi":  "3.0.3",
		"info":     object{"title": "abx-server", "version": "2", "description": "Generated from proto/ by `make generate`."},
		"security": []object{{"bearer": []string{}}, {"accessToken": []string{}}},
		"paths":    paths,
		"components": object{"schemas": api.schemas, "securitySchemes": object{
			"bearer":      object{"type": "http", "scheme": "bearer"},
			"accessToken": object{"type": "apiKey", "in": "header", "name": "X-Access-Token"},
		}},
	})
}

func media(mediaType string, schema object) object {
	return object{mediaType: object{"schema": schema}}
}
func reference(name string) object { return object{"$ref": "#/components/schemas/" + name} }

func (api openAPI) operation(e endpoint) object {
	const jsonType = "application/json"
	responses := object{"200": object{"description": "Success."}}
	operation := object{
		"operationId": e.GetId(), "summary": e.summary, "tags": []string{groupName(e.GetGroup())}, "responses": responses,
	}
	if e.GetPublic() {
		operation["security"] = []object{}
	}
	var parameters []object
	for _, name := range e.pathParameters() {
		parameters = append(parameters, object{"name": name, "in": "path", "required": true, "schema": object{"type": "string"}})
	}
	if e.shape != plain {
		fields := slices.DeleteFunc(slices.Clone(e.rpc.Input.Fields), func(field *protogen.Field) bool {
			return slices.Contains(e.pathParameters(), restName(field))
		})
		if e.GetMethod() == "POST" || e.GetMethod() == "PUT" {
			operation["requestBody"] = object{"content": media(jsonType, api.object(fields, true))}
		} else {
			for _, field := range fields {
				parameters = append(parameters, object{
					"name": restName(field), "in": "query", "required": fieldOptions(field).GetRequired(), "schema": api.field(field),
				})
			}
		}
		responses["default"] = object{"description": "An error.", "content": media(jsonType, reference("Error"))}
		switch reply := api.message(e.rpc.Output); e.shape {
		case events:
			responses["200"] = object{"description": "Events. Each property is an event's name and data.", "content": media("text/event-stream", reply)}
		case socket:
			delete(responses, "200")
			responses["101"] = object{"description": "A WebSocket of JSON frames.", "content": media(jsonType, reply)}
		default:
			responses["200"] = object{"description": "Success.", "content": media(jsonType, reply)}
		}
	}
	if parameters != nil {
		operation["parameters"] = parameters
	}
	return operation
}

func (api openAPI) message(message *protogen.Message) object {
	name := string(message.Desc.Name())
	api.schemas[name] = api.object(message.Fields, false)
	return reference(name)
}

func (api openAPI) object(fields []*protogen.Field, request bool) object {
	properties, required := object{}, []string(nil)
	for _, field := range fields {
		options := fieldOptions(field)
		if options.GetBody() {
			return api.field(field)
		}
		properties[restName(field)] = api.field(field)
		if options.GetEncoding() == abxv1.Encoding_ENCODING_TEXT {
			properties[restName(field)+"_base64"] = object{"type": "string", "format": "byte", "description": "The exact bytes, if they are not UTF-8."}
		}
		if options.GetRequired() || !request && (!field.Desc.HasPresence() || options.GetNullable()) {
			required = append(required, restName(field))
		}
	}
	schema := object{"type": "object", "properties": properties}
	if required != nil {
		schema["required"] = required
	}
	return schema
}

func (api openAPI) field(field *protogen.Field) object {
	options, kind := fieldOptions(field), element(field).Desc.Kind()
	schema := object{"type": jsonTypes[kind]}
	switch nested := nestedMessage(field); {
	case nested != nil:
		schema = api.message(nested)
	case options.GetEncoding() == abxv1.Encoding_ENCODING_JSON:
		schema = object{"nullable": true}
	case kind == protoreflect.BytesKind && options.GetEncoding() != abxv1.Encoding_ENCODING_TEXT:
		schema["format"] = "byte"
	case kind == protoreflect.Int64Kind:
		schema["format"] = "int64"
	}
	if field.Desc.IsList() {
		schema = object{"type": "array", "items": schema}
	} else if field.Desc.IsMap() {
		schema = object{"type": "object", "additionalProperties": schema}
	}
	if options.GetNullable() {
		schema["nullable"] = true
	}
	if text := comment(field.Comments); text != "" && schema["$ref"] == nil {
		schema["description"] = text
	}
	return schema
}
