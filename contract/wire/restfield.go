package wire

import (
	"cmp"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// exactSuffix names the companion of a text field that is not valid UTF-8.
const exactSuffix = "_base64"

// field is a field of a message with its REST options.
type field struct {
	protoreflect.FieldDescriptor
	*abxv1.Field
	key string
}

func (f *field) is(encoding abxv1.Encoding) bool { return f.GetEncoding() == encoding }
func (f *field) isContent() bool                 { return f.is(abxv1.Encoding_ENCODING_CONTENT) }

var fieldCache sync.Map // of protoreflect.MessageDescriptor to []*field

func fieldsOf(m protoreflect.Message) []*field {
	descriptor := m.Descriptor()
	if cached, ok := fieldCache.Load(descriptor); ok {
		return cached.([]*field)
	}
	fields := make([]*field, descriptor.Fields().Len())
	for i := range fields {
		fd := descriptor.Fields().Get(i)
		options := proto.GetExtension(fd.Options(), abxv1.E_Field).(*abxv1.Field)
		fields[i] = &field{fd, options, cmp.Or(options.GetName(), string(fd.Name()))}
	}
	fieldCache.Store(descriptor, fields)
	return fields
}

func findField(m protoreflect.Message, match func(*field) bool) *field {
	for _, f := range fieldsOf(m) {
		if match(f) {
			return f
		}
	}
	return nil
}

// Validate refuses a request that lacks a required field.
func Validate(request proto.Message) error {
	m := request.ProtoReflect()
	if f := findField(m, func(f *field) bool { return f.GetRequired() && !f.isContent() && !m.Has(f.FieldDescriptor) }); f != nil {
		return f.missing()
	}
	return nil
}

func (f *field) missing() error {
	return contract.ErrInvalidArgument.Errorf("%s is required", f.key)
}

// ContentField returns the field of m that holds content of any length, or nil.
func ContentField(m proto.Message) protoreflect.FieldDescriptor {
	if f := findField(m.ProtoReflect(), (*field).isContent); f != nil {
		return f.FieldDescriptor
	}
	return nil
}
