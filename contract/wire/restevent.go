package wire

import (
	"google.golang.org/protobuf/proto"
)

// AppendEvent appends the member of event's oneof as a server-sent event. It
// appends nothing if none is set.
func AppendEvent(dst []byte, event proto.Message) []byte {
	m := event.ProtoReflect()
	f := findField(m, func(f *field) bool { return m.Has(f.FieldDescriptor) })
	if f == nil {
		return dst
	}
	dst = append(append(append(dst, "event: "...), f.key...), "\ndata: "...)
	return append(encoder{}.message(dst, m.Get(f.FieldDescriptor).Message()), "\n\n"...)
}

// UnmarshalEvent reads the data of a server-sent event. It reports whether the
// name is known, and whether the stream may end after it.
func UnmarshalEvent(name string, data []byte, event proto.Message) (known, last bool, err error) {
	m := event.ProtoReflect()
	f := findField(m, func(f *field) bool { return f.key == name })
	if f == nil {
		return false, false, nil
	}
	return true, f.GetLast(), UnmarshalReply(data, m.Mutable(f.FieldDescriptor).Message().Interface())
}
