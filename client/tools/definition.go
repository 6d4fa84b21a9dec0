package tools

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxArgumentBytes = 32 << 20
	maxTimeout       = 24 * time.Hour
)

// definition is all that there is to a tool.
type definition struct {
	name, description string
	schema            *jsonschema.Schema
	call              func(context.Context, *Set, json.RawMessage) (reply, error)

	// answersJSON is for the tools whose text, errors included, programs read as a JSON object.
	answersJSON bool
	// onRequest leaves the tool out unless it is named.
	onRequest bool
	// needs is an endpoint that sandboxes have off by default.
	needs contract.EndpointID
}

// define makes a tool whose schema comes from In.
func define[In any](name, description string, do func(*Set, context.Context, In) (reply, error)) definition {
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		panic(fmt.Sprintf("the arguments of %s: %v", name, err))
	}
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{} // some models' APIs demand the key
	}
	return definition{name: name, description: description, schema: schema, call: func(ctx context.Context, s *Set, arguments json.RawMessage) (reply, error) {
		var in In
		if problem := decode(schema, arguments, &in); problem != "" {
			return reply{}, contract.ErrInvalidArgument.Errorf("%s", problem).Suggest(usage(name, schema))
		}
		return do(s, ctx, in)
	}}
}

func (d definition) inJSON() definition {
	d.answersJSON = true
	return d
}

func (d definition) onlyOnRequest() definition {
	d.onRequest = true
	return d
}

func (d definition) needing(endpoint contract.EndpointID) definition {
	d.needs = endpoint
	return d
}

// withTimeout states the default of the argument "timeout".
func (d definition) withTimeout(timeout time.Duration) definition {
	d.schema.Properties["timeout"].Default = json.RawMessage(strconv.Itoa(int(timeout.Seconds())))
	return d
}

// seconds reads a tool's time argument.
func seconds(n float64, fallback time.Duration) time.Duration {
	if n <= 0 {
		return fallback
	}
	return time.Duration(min(n, maxTimeout.Seconds()) * float64(time.Second))
}

func describe(definitions []definition) []Tool {
	tools := make([]Tool, len(definitions))
	for i, d := range definitions {
		tools[i] = Tool{Name: d.name, Description: d.description}
		encoded, _ := json.Marshal(d.schema) // a schema of plain fields is JSON, and an object
		_ = json.Unmarshal(encoded, &tools[i].Schema)
	}
	return tools
}

// decode fills in, or else says what is wrong with the arguments. Unlike a schema validator it
// names every problem at once, and takes null, which some models must send, for an absent argument.
func decode(schema *jsonschema.Schema, arguments json.RawMessage, in any) (problem string) {
	if len(arguments) > maxArgumentBytes {
		return fmt.Sprintf("the arguments are more than %d MiB", maxArgumentBytes>>20)
	}
	var given map[string]any
	if len(bytes.TrimSpace(arguments)) > 0 {
		if err := json.Unmarshal(arguments, &given); err != nil && json.Valid(arguments) {
			return "the arguments are not a JSON object"
		} else if err != nil {
			return "the arguments are not valid JSON: " + err.Error()
		}
	}
	var problems []string
	for _, name := range schema.Required {
		if given[name] == nil {
			problems = append(problems, name+" is missing")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if property := schema.Properties[name]; property == nil {
			problems = append(problems, fmt.Sprintf("there is no argument %.50q", name))
		} else if given[name] != nil && !hasType(given[name], typeOf(property)) {
			problems = append(problems, name+" must be of the type "+typeOf(property))
		}
	}
	if len(problems) > 0 {
		const most = 10
		return strings.Join(problems[:min(len(problems), most)], "; ")
	}
	// Encoding again turns 10.0 into the 10 that an integer field accepts.
	checked, _ := json.Marshal(given)
	if err := json.Unmarshal(checked, in); err != nil {
		return err.Error()
	}
	return ""
}

func typeOf(property *jsonschema.Schema) string {
	if len(property.Types) > 0 {
		return property.Types[len(property.Types)-1] // the other is null
	}
	return property.Type
}

func hasType(value any, name string) bool {
	if number, ok := value.(float64); ok {
		return name == "number" || name == "integer" && number == math.Trunc(number) && math.Abs(number) <= 1<<53
	}
	return reflect.TypeOf(value).Kind() == map[string]reflect.Kind{"string": reflect.String, "boolean": reflect.Bool}[name]
}

func usage(tool string, schema *jsonschema.Schema) string {
	var arguments []string
	for _, name := range schema.PropertyOrder {
		argument := name + " (" + typeOf(schema.Properties[name])
		if !slices.Contains(schema.Required, name) {
			argument += ", optional"
		}
		arguments = append(arguments, argument+")")
	}
	if len(arguments) == 0 {
		return "Call " + tool + " with {}."
	}
	return "Call " + tool + " with a JSON object of: " + strings.Join(arguments, ", ") + "."
}
