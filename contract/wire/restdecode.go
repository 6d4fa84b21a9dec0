package wire

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

const byteOrderMark = "\ufeff"

// members are those of a JSON object, not yet decoded.
type members map[string]json.RawMessage

// UnmarshalRequest reads a request's body or a client's frame. No body is {}.
// It is lenient: a number may be a string, a fraction is cut for an integer,
// any value is a boolean by its truth, and unknown members are ignored.
func UnmarshalRequest(data []byte, request proto.Message) error {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte(byteOrderMark)))
	if len(data) == 0 {
		return nil
	}
	if !utf8.Valid(data) {
		return contract.ErrInvalidArgument.Errorf("the body is not UTF-8")
	}
	return decoder{}.message(data, request.ProtoReflect())
}

// UnmarshalReply reads a reply or a server's frame. It ignores unknown members,
// and refuses a wrong type and a missing required member.
func UnmarshalReply(data []byte, reply proto.Message) error {
	return decoder{strict: true}.message(bytes.TrimSpace(data), reply.ProtoReflect())
}

type decoder struct{ strict bool }

func (d decoder) errorf(format string, args ...any) error {
	if d.strict {
		return contract.ErrProtocol.Errorf("malformed reply: "+format, args...)
	}
	return contract.ErrInvalidArgument.Errorf(format, args...)
}

func (d decoder) object(data []byte) (members, error) {
	var object members
	err := json.Unmarshal(data, &object)
	if _, syntax := errors.AsType[*json.SyntaxError](err); syntax {
		return nil, d.errorf("the body is not valid JSON: %v", err)
	}
	if object == nil {
		return nil, d.errorf("the body must be a JSON object")
	}
	return object, nil
}

func (d decoder) message(data []byte, m protoreflect.Message) error {
	object, err := d.object(data)
	if err != nil {
		return err
	}
	if f := findField(m, (*field).GetBody); f != nil {
		return d.set(m, f, data)
	}
	if err := d.members(object, m); err != nil {
		return err
	}
	if f := findField(m, func(f *field) bool { return d.strict && f.GetRequired() && object[f.key] == nil }); f != nil {
		return d.errorf("%s is missing", f.key)
	}
	return nil
}

func (d decoder) members(object members, m protoreflect.Message) error {
	for _, f := range fieldsOf(m) {
		raw := object[f.key]
		if f.is(abxv1.Encoding_ENCODING_TEXT) {
			if exact := object[f.key+exactSuffix]; exact != nil && !isNull(exact) {
				f, raw = &field{FieldDescriptor: f.FieldDescriptor, key: f.key + exactSuffix}, exact
			}
		}
		if raw == nil || isNull(raw) && !f.is(abxv1.Encoding_ENCODING_JSON) && (!d.strict || !f.GetRequired()) {
			continue
		}
		if err := d.set(m, f, raw); err != nil && !f.GetLenient() {
			return err
		}
	}
	return nil
}

func isNull(raw []byte) bool { return string(raw) == "null" }

func (d decoder) set(m protoreflect.Message, f *field, raw []byte) error {
	switch {
	case f.IsList():
		var items []json.RawMessage
		if raw[0] != '[' || json.Unmarshal(raw, &items) != nil {
			return d.wrongType(f, "an array")
		}
		list := m.Mutable(f.FieldDescriptor).List()
		for _, item := range items {
			value, err := d.scalar(f, f.Kind(), item, list.NewElement())
			if err != nil {
				return err
			}
			list.Append(value)
		}
	case f.IsMap():
		object, err := d.object(raw)
		if err != nil {
			return d.wrongType(f, "an object")
		}
		entries := m.Mutable(f.FieldDescriptor).Map()
		for key, item := range object {
			value, err := d.scalar(f, f.MapValue().Kind(), item, entries.NewValue())
			if err != nil {
				return err
			}
			entries.Set(protoreflect.ValueOfString(key).MapKey(), value)
		}
	default:
		value, err := d.scalar(f, f.Kind(), raw, m.NewField(f.FieldDescriptor))
		if err != nil {
			return err
		}
		m.Set(f.FieldDescriptor, value)
	}
	return nil
}

// scalar reads one value. A message is read into blank.
func (d decoder) scalar(f *field, kind protoreflect.Kind, raw []byte, blank protoreflect.Value) (protoreflect.Value, error) {
	if f.is(abxv1.Encoding_ENCODING_JSON) {
		return protoreflect.ValueOfString(string(raw)), nil
	}
	var text string
	quoted := raw[0] == '"' && json.Unmarshal(raw, &text) == nil
	switch kind {
	case protoreflect.MessageKind:
		if raw[0] != '{' {
			return blank, d.wrongElement(f, "an object")
		}
		object, ok := blank.Message().Interface().(*structpb.Struct)
		if !ok {
			return blank, d.message(raw, blank.Message())
		}
		if object.UnmarshalJSON(raw) != nil {
			return blank, d.wrongElement(f, "an object")
		}
		return blank, nil
	case protoreflect.BoolKind:
		if d.strict && string(raw) != "true" && string(raw) != "false" {
			return blank, d.wrongElement(f, "a boolean")
		}
		return protoreflect.ValueOfBool(truthy(raw)), nil
	case protoreflect.StringKind, protoreflect.BytesKind:
		if !quoted {
			return blank, d.wrongElement(f, "a string")
		}
	default:
		if !quoted || d.strict {
			text = string(raw)
		}
	}
	return d.fromText(f, kind, text)
}

func truthy(raw []byte) bool {
	switch raw[0] {
	case '"':
		return len(raw) > 2
	case '[', '{':
		return len(bytes.TrimSpace(raw[1:len(raw)-1])) > 0
	}
	number, _ := strconv.ParseFloat(string(raw), 64)
	return raw[0] == 't' || number != 0
}

// fromText reads a value of a body, a query or a path.
func (d decoder) fromText(f *field, kind protoreflect.Kind, text string) (none protoreflect.Value, err error) {
	switch kind {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(text), nil
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(strings.EqualFold(text, "true") || strings.EqualFold(text, "yes") || text == "1"), nil
	case protoreflect.BytesKind:
		if f.is(abxv1.Encoding_ENCODING_TEXT) {
			return protoreflect.ValueOfBytes([]byte(text)), nil
		}
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil || strings.ContainsAny(text, "\r\n") {
			return none, d.wrongElement(f, base64Form)
		}
		return protoreflect.ValueOfBytes(data), nil
	}
	text = strings.TrimSpace(text)
	if exact, err := strconv.ParseInt(text, 10, 64); err == nil && kind == protoreflect.Int64Kind {
		return protoreflect.ValueOfInt64(exact), nil
	}
	number, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil || math.IsNaN(number) || math.IsInf(number, 0):
		return none, d.wrongElement(f, "a number")
	case kind == protoreflect.DoubleKind:
		return protoreflect.ValueOfFloat64(number), nil
	// An integer that is out of range is as good as the largest: every use caps or refuses it.
	case kind == protoreflect.Int32Kind:
		return protoreflect.ValueOfInt32(int32(max(math.MinInt32, min(number, math.MaxInt32)))), nil
	default:
		return protoreflect.ValueOfInt64(int64(max(-1<<62, min(number, 1<<62)))), nil
	}
}

const base64Form = "base64 in the standard alphabet, with padding and without line breaks"

func (d decoder) wrongElement(f *field, want string) error {
	if f.IsList() || f.IsMap() {
		return d.invalid(f, "each value of "+f.key+" must be "+want)
	}
	return d.wrongType(f, want)
}

func (d decoder) wrongType(f *field, want string) error {
	return d.invalid(f, f.key+" must be "+want)
}

func (d decoder) invalid(f *field, message string) error {
	if kind := f.GetInvalid(); kind != 0 {
		return contract.ErrorKind(strings.ToLower(strings.TrimPrefix(kind.String(), "ERROR_KIND_"))).Errorf("%s", message)
	}
	return d.errorf("%s", message)
}
