package wire

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// AppendReply appends a reply or a server's frame as one line of JSON. Unlike
// protojson it writes 64-bit integers as numbers, and empty values too.
func AppendReply(dst []byte, reply proto.Message) []byte {
	return encoder{}.message(dst, reply.ProtoReflect())
}

// AppendRequest appends a request or a client's frame as one line of JSON. It
// leaves out what is not set, so that the server's defaults apply.
func AppendRequest(dst []byte, request proto.Message) []byte {
	return encoder{sparse: true}.message(dst, request.ProtoReflect())
}

// WriteReply writes what [AppendReply] gives, a piece at a time. Escaped, a
// command's output can take six times its own size.
func WriteReply(w io.Writer, reply proto.Message) (err error) {
	write := func(piece []byte) {
		if err == nil {
			_, err = w.Write(piece)
		}
	}
	write(encoder{spill: write}.message(nil, reply.ProtoReflect()))
	return err
}

// pieceSize is a multiple of 3, so that pieces of base64 need no padding.
const pieceSize = 48 << 10

type encoder struct {
	sparse bool
	// spill, if set, takes what has been encoded so far.
	spill func([]byte)
}

// quoted appends a string whose inside comes from encode.
func (e encoder) quoted(dst []byte, text string, encode func(dst []byte, text string) []byte, cut func(text string) int) []byte {
	dst = append(dst, '"')
	for e.spill != nil && len(dst)+len(text) > pieceSize && text != "" {
		size := len(text)
		if size > pieceSize {
			size = cut(text)
		}
		dst, text = encode(dst, text[:size]), text[size:]
		e.spill(dst)
		dst = dst[:0]
	}
	return append(encode(dst, text), '"')
}

func (e encoder) text(dst []byte, text string) []byte {
	return e.quoted(dst, text, appendEscaped, func(text string) int {
		for size := pieceSize; size > pieceSize-utf8.UTFMax; size-- {
			if utf8.RuneStart(text[size]) {
				return size
			}
		}
		return pieceSize
	})
}

func (e encoder) base64(dst, data []byte) []byte {
	return e.quoted(dst, view(data), func(dst []byte, text string) []byte {
		return base64.StdEncoding.AppendEncode(dst, []byte(text))
	}, func(string) int { return pieceSize })
}

// view spares a copy of output, which may be many megabytes and is only read here.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func (e encoder) message(dst []byte, m protoreflect.Message) []byte {
	if f := findField(m, (*field).GetBody); f != nil {
		if !m.Has(f.FieldDescriptor) {
			return append(dst, "{}"...)
		}
		return e.scalar(dst, f, f.Kind(), m.Get(f.FieldDescriptor))
	}
	return closeWith(e.members(append(dst, '{'), m), '}')
}

// members appends each field but the content, with a comma after it.
func (e encoder) members(dst []byte, m protoreflect.Message) []byte {
	for _, f := range fieldsOf(m) {
		absent := !m.Has(f.FieldDescriptor)
		if f.isContent() || absent && (e.sparse || f.HasPresence() && !f.GetNullable()) {
			continue
		}
		dst = appendKey(dst, f.key)
		value := m.Get(f.FieldDescriptor)
		switch {
		case absent && f.GetNullable():
			dst = append(dst, "null"...)
		case f.IsList():
			dst = append(dst, '[')
			for i := range value.List().Len() {
				dst = append(e.scalar(dst, f, f.Kind(), value.List().Get(i)), ',')
			}
			dst = closeWith(dst, ']')
		case f.IsMap():
			dst = e.object(dst, f, value.Map())
		default:
			dst = e.scalar(dst, f, f.Kind(), value)
			if f.is(abxv1.Encoding_ENCODING_TEXT) && !utf8.Valid(value.Bytes()) {
				dst = e.base64(appendKey(append(dst, ','), f.key+exactSuffix), value.Bytes())
			}
		}
		dst = append(dst, ',')
	}
	return dst
}

func (e encoder) object(dst []byte, f *field, entries protoreflect.Map) []byte {
	keys := make([]protoreflect.MapKey, 0, entries.Len())
	for key := range entries.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
	dst = append(dst, '{')
	for _, key := range keys {
		dst = append(e.scalar(appendKey(dst, key.String()), f, f.MapValue().Kind(), entries.Get(key)), ',')
	}
	return closeWith(dst, '}')
}

func (e encoder) scalar(dst []byte, f *field, kind protoreflect.Kind, value protoreflect.Value) []byte {
	switch kind {
	case protoreflect.BoolKind:
		return strconv.AppendBool(dst, value.Bool())
	case protoreflect.DoubleKind:
		if math.IsNaN(value.Float()) || math.IsInf(value.Float(), 0) {
			return append(dst, '0')
		}
		return strconv.AppendFloat(dst, value.Float(), 'f', -1, 64)
	case protoreflect.StringKind:
		if !f.is(abxv1.Encoding_ENCODING_JSON) {
			return e.text(dst, value.String())
		}
		if value.String() == "" {
			return append(dst, "null"...)
		}
		return append(dst, value.String()...)
	case protoreflect.BytesKind:
		if f.is(abxv1.Encoding_ENCODING_TEXT) {
			return e.text(dst, view(value.Bytes()))
		}
		return e.base64(dst, value.Bytes())
	case protoreflect.MessageKind:
		if object, ok := value.Message().Interface().(*structpb.Struct); ok {
			text, _ := json.Marshal(object.AsMap()) // AsMap gives only what JSON can hold.
			return append(dst, text...)
		}
		return e.message(dst, value.Message())
	default: // The generator admits no other kinds but int32 and int64.
		return strconv.AppendInt(dst, value.Int(), 10)
	}
}

// closeWith ends an array or an object, in place of its last comma.
func closeWith(dst []byte, bracket byte) []byte {
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, bracket)
}

func appendKey(dst []byte, key string) []byte { return append(appendString(dst, key), ':') }

func appendString(dst []byte, text string) []byte { return encoder{}.text(dst, text) }

// appendEscaped replaces invalid UTF-8. It escapes the Unicode line breaks,
// at which some readers of event streams split.
func appendEscaped(dst []byte, text string) []byte {
	const hex = "0123456789abcdef"
	// With room for the usual escapes and for what follows, a long text is copied once.
	room := len(text) + len(text)/16 + strings.Count(text, "\n") + strings.Count(text, `"`) + 2
	dst = slices.Grow(dst, room)
	start := 0
	for i, r := range text {
		if r >= ' ' && r != '"' && r != '\\' && r != utf8.RuneError && r != '\u0085' && r != '\u2028' && r != '\u2029' {
			continue
		}
		_, size := utf8.DecodeRuneInString(text[i:])
		dst, start = append(dst, text[start:i]...), i+size
		if at := strings.IndexRune("\"\\\n\r\t", r); at >= 0 {
			dst = append(dst, '\\', `"\nrt`[at])
		} else {
			dst = append(dst, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		}
	}
	return append(dst, text[start:]...)
}
