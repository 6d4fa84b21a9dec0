package commands

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// Struct is a Go struct type whose fields are a command's arguments.
type Struct struct {
	Args   []Argument
	fields []structField // one for each of Args
}

type structField struct {
	index    []int
	fallback any // the converted default, or nil
}

// DescribeStruct derives arguments from a struct's fields and their json, default and description tags.
func DescribeStruct(t reflect.Type) (*Struct, error) {
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("the arguments are a %v, and must be a struct", t)
	}
	s := &Struct{}
	for _, field := range reflect.VisibleFields(t) {
		embedsStruct := field.Anonymous && field.Type.Kind() == reflect.Struct
		if embedsStruct || !field.IsExported() && !field.Anonymous || field.Tag.Get("json") == "-" {
			continue
		}
		if err := s.add(field); err != nil {
			return nil, fmt.Errorf("field %s: %w", field.Name, err)
		}
	}
	return s, nil
}

func (s *Struct) add(field reflect.StructField) error {
	name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
	arg := Argument{Name: cmp.Or(name, field.Name), Type: typeOf(field.Type), Description: field.Tag.Get("description")}
	if arg.Type == "" || !field.IsExported() {
		return fmt.Errorf("%v is not a string, an integer, a float, a bool or a []string", field.Type)
	}
	if slices.ContainsFunc(s.Args, func(other Argument) bool { return other.Name == arg.Name }) {
		return fmt.Errorf("the argument %q is declared twice", arg.Name)
	}
	entry := structField{index: field.Index}
	if text, given := field.Tag.Lookup("default"); given {
		raw, _ := json.Marshal(text) // A string always encodes.
		if arg.Type == typeStringArray && text != "" {
			raw = []byte(text)
		}
		var ok bool
		if entry.fallback, ok = arg.Type.convert(raw); !ok || !json.Valid(raw) || !assign(reflect.New(field.Type).Elem(), entry.fallback) {
			return fmt.Errorf("the default %q is not a valid %s", text, arg.Type)
		}
		if truth, isBool := entry.fallback.(bool); isBool {
			text = spellBool(truth)
		}
		arg.Default = &text
	}
	arg.Required = arg.Default == nil && field.Type.Kind() != reflect.Pointer && !strings.Contains(options, "omit")
	s.Args, s.fields = append(s.Args, arg), append(s.fields, entry)
	return nil
}

func typeOf(t reflect.Type) Type {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return typeString
	case t.Kind() == reflect.Bool:
		return typeBoolean
	case zero.CanInt(), zero.CanUint():
		return typeInteger
	case zero.CanFloat():
		return typeFloat
	case t.Kind() == reflect.Slice && t.Elem() == reflect.TypeFor[string]():
		return typeStringArray
	}
	return ""
}

// Fill sets the struct that target points to from converted arguments, and from the defaults.
func (s *Struct) Fill(target any, args map[string]any) error {
	for i, arg := range s.Args {
		value, given := args[arg.Name]
		if !given {
			value = s.fields[i].fallback
		}
		if field := reflect.ValueOf(target).Elem().FieldByIndex(s.fields[i].index); value != nil && !assign(field, value) {
			return contract.ErrArgumentType.Errorf("the argument %q is out of range for %v", arg.Name, field.Kind())
		}
	}
	return nil
}

// assign reports whether the converted value fits.
func assign(field reflect.Value, value any) bool {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch value := value.(type) {
	case json.Number:
		if field.CanUint() {
			n, err := strconv.ParseUint(value.String(), 10, field.Type().Bits())
			field.SetUint(n)
			return err == nil
		}
		n, err := strconv.ParseInt(value.String(), 10, field.Type().Bits())
		field.SetInt(n)
		return err == nil
	case float64:
		field.SetFloat(value)
		return !field.OverflowFloat(value)
	case []string:
		// A command may change its slice, and a default is used again.
		field.Set(reflect.ValueOf(slices.Clone(value)))
	default:
		field.Set(reflect.ValueOf(value).Convert(field.Type()))
	}
	return true
}
