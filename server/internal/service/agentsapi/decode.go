package agentsapi

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

// object is JSON before it is known to fit a type.
type object = map[string]any

// reading is how one request is read, and what it had beside its type's fields.
type reading struct {
	// clearing makes null an empty value. Otherwise it is as good as absent.
	clearing bool

	stream  bool
	ignored []string
}

func invalid(param, format string, args ...any) error {
	refusal := contract.ErrInvalidArgument.Errorf("%s %s", param, fmt.Sprintf(format, args...))
	refusal.Param = param
	return refusal
}

func (d *reading) request(r *http.Request, into any) error {
	_, mayStream := into.(*api.ResponseStreamParams)
	if r.Method != http.MethodPost && !mayStream {
		return d.query(r.URL.Query(), into)
	}
	data, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	body, err := parseObject(data)
	if err != nil {
		return err
	}
	if mayStream {
		// OpenAI's Go SDK asks for the stream in the body of its GET.
		d.stream = body["stream"] == true
		return d.query(r.URL.Query(), into)
	}
	if key := reflect.ValueOf(into).Elem().FieldByName("IdempotencyKey"); key.IsValid() {
		key.SetString(r.Header.Get("Idempotency-Key"))
	}
	return d.body(body, into)
}

func parseObject(data []byte) (body object, err error) {
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))); len(data) == 0 {
		return object{}, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	// The decoder's own message could quote a secret.
	err = decoder.Decode(&body)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, contract.ErrInvalidArgument.Errorf("the body is not JSON in UTF-8, from byte %d on", syntax.Offset)
	}
	if err != nil || body == nil || decoder.InputOffset() < int64(len(data)) {
		return nil, contract.ErrInvalidArgument.Errorf("the body must be one whole JSON object")
	}
	return body, nil
}

// fieldsOf returns a struct's fields by their names in JSON.
func fieldsOf(t reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field
		}
	}
	return fields
}

// query ignores what it does not know, which may be a gateway's.
func (d *reading) query(query url.Values, into any) error {
	d.stream = d.stream || slices.Contains([]string{"true", "1"}, strings.ToLower(query.Get("stream")))
	target := reflect.ValueOf(into).Elem()
	for name, field := range fieldsOf(target.Type()) {
		values, value := slices.Concat(query[name], query[name+"[]"]), target.FieldByIndex(field.Index)
		switch {
		case field.Type.Kind() == reflect.Map:
			pairs := map[string]string{}
			for key := range query {
				if inner, ok := strings.CutPrefix(key, name+"["); ok {
					pairs[strings.TrimSuffix(inner, "]")] = query.Get(key)
				}
			}
			value.Set(reflect.ValueOf(pairs))
		case len(values) == 0 || values[0] == "":
		case len(values) > 1 && name != "status":
			return invalid(name, "is given twice")
		case field.Type.Kind() == reflect.String:
			value.SetString(slices.Min(values)) // Of two statuses, only active has entries.
		default:
			n, err := strconv.Atoi(values[0])
			if field.Type.Kind() == reflect.Pointer && err == nil {
				value.Set(reflect.ValueOf(&n))
			} else if err != nil || n == 0 {
				return invalid(name, "must be a whole number in its range")
			} else {
				value.SetInt(int64(n))
			}
		}
	}
	return nil
}

// body fits JSON to a request's type. Whatever does not fit is refused by name, unless it asks for nothing.
func (d *reading) body(body object, into any) error {
	if err := d.prepare(body, into); err != nil {
		return err
	}
	return d.fit("", body, reflect.ValueOf(into).Elem())
}

func (d *reading) fit(path string, given any, into reflect.Value) error {
	t := into.Type()
	if given == nil {
		if d.clearing {
			setEmpty(into)
		}
		return nil
	}
	switch given = expand(given, t); t.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(t.Elem()))
		return d.fit(path, given, into.Elem())
	case reflect.Struct:
		members, ok := given.(object)
		if !ok {
			return invalid(path, "must be an object")
		}
		return d.fitStruct(strings.TrimPrefix(path+".", "."), members, into)
	case reflect.Map:
		members, ok := given.(object)
		pairs := map[string]string{}
		for key, value := range members {
			text, isText := value.(string)
			pairs[key], ok = text, ok && isText
		}
		if into.Set(reflect.ValueOf(pairs)); !ok {
			return invalid(path, "must be an object of strings")
		}
	case reflect.Slice:
		return d.fitSlice(path, given, into)
	default:
		if value := reflect.ValueOf(given); value.Kind() == t.Kind() && value.Type() != reflect.TypeFor[json.Number]() {
			into.Set(value.Convert(t))
		} else {
			return invalid(path, "must be a %s", t.Kind())
		}
	}
	return nil
}

func setEmpty(into reflect.Value) {
	switch t := into.Type(); {
	case t.Kind() == reflect.Map:
		into.Set(reflect.MakeMap(t))
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		into.Set(reflect.MakeSlice(t, 0, 0))
	case t == reflect.TypeFor[*string](), t == reflect.TypeFor[*api.Reasoning]():
		into.Set(reflect.New(t.Elem()))
	}
}

func (d *reading) fitSlice(path string, given any, into reflect.Value) error {
	if into.Type().Elem().Kind() == reflect.Uint8 {
		text, ok := given.(string)
		data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "=\r\n "))
		if into.SetBytes(data); !ok || err != nil {
			return invalid(path, "must be a string in base64")
		}
		return nil
	}
	items, ok := given.([]any)
	if !ok {
		return invalid(path, "must be a list")
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if err := d.fit(fmt.Sprintf("%s[%d]", path, i), item, into.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *reading) fitStruct(prefix string, members object, into reflect.Value) error {
	rules, fields := dialectOf(into.Interface()), fieldsOf(into.Type())
	// The wrong type of thing explains all its other members.
	if kind, ok := members["type"].(string); ok && rules.types != nil && !slices.Contains(rules.types, kind) {
		return invalid(prefix+"type", "must be %s here", strings.Join(rules.types, " or "))
	}
	if kind, _ := members["type"].(string); into.Type() == reflect.TypeFor[api.InputEvent]() && strings.HasSuffix(kind, "_result") {
		refusal := contract.ErrToolResultUnsupported.Errorf("the agent runs its tools itself, and takes no result")
		refusal.Param = prefix + "type"
		return refusal
	}
	taken := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		name, value := key, members[key]
		if alias := rules.aliases[key]; alias != "" {
			name = alias
		}
		field, known := fields[name]
		if pattern, tolerated := rules.harmless[key]; !known && !tolerated {
			return invalid(prefix+key[:min(len(key), 100)], "is not a field that this server knows")
		} else if !known && !harmless(value, pattern) {
			return invalid(prefix+key, "asks for what a sandbox does not offer; leave it out")
		} else if !known {
			continue
		}
		if other := taken[name]; other != "" && value != nil {
			return invalid(prefix+key, "and %s%s are the same field; give one", prefix, other)
		} else if value != nil {
			taken[name] = key
		}
		if err := d.fit(prefix+key, value, into.FieldByIndex(field.Index)); err != nil {
			return err
		}
	}
	return nil
}
