package wire

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/agent-sandbox-go/abx/contract"
)

// HasBody reports whether a request of this method has its fields in the body,
// and not in the query.
func HasBody(method string) bool { return method == http.MethodPost || method == http.MethodPut }

// ParseQuery decodes a query in which only & separates. It drops empty values
// and refuses a key with two.
func ParseQuery(raw string) (map[string]string, error) {
	if raw == "" {
		return nil, nil
	}
	query := map[string]string{}
	for pair := range strings.SplitSeq(raw, "&") {
		key, value, _ := strings.Cut(pair, "=")
		if value == "" {
			continue
		}
		key = formDecode(key)
		if _, repeated := query[key]; repeated {
			return nil, contract.ErrDuplicateParameter.Errorf("the query parameter %q is given twice", key)
		}
		query[key] = formDecode(value)
	}
	return query, nil
}

// formDecode leaves a malformed escape as it is, since a gateway's signature may hold one.
func formDecode(text string) string {
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '+' {
			c = ' '
		} else if c == '%' && i+2 < len(text) {
			if escaped, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c, i = byte(escaped), i+2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

// SetParameters sets the fields that the parameters of a query or a path name.
func SetParameters(parameters map[string]string, request proto.Message) error {
	m := request.ProtoReflect()
	for _, f := range fieldsOf(m) {
		text, given := parameters[f.key]
		if !given || f.Cardinality() == protoreflect.Repeated || f.Message() != nil {
			continue
		}
		value, err := decoder{}.fromText(f, f.Kind(), text)
		if isInteger := f.Kind() == protoreflect.Int32Kind || f.Kind() == protoreflect.Int64Kind; isInteger && strings.ContainsAny(text, ".eE") {
			err = decoder{}.wrongType(f, "an integer")
		}
		if err == nil {
			m.Set(f.FieldDescriptor, value)
		} else if !f.GetLenient() {
			return err
		}
	}
	return nil
}

// Target returns the escaped path and the query of a call to an endpoint.
func Target(endpoint contract.Endpoint, request proto.Message) (path string, query url.Values) {
	m := request.ProtoReflect()
	segments := strings.Split(endpoint.Path, "/")
	query = url.Values{}
	for _, f := range fieldsOf(m) {
		if at := slices.Index(segments, "{"+f.key+"}"); at >= 0 {
			segments[at] = url.PathEscape(m.Get(f.FieldDescriptor).String())
		} else if !HasBody(endpoint.Method) && m.Has(f.FieldDescriptor) {
			query.Set(f.key, m.Get(f.FieldDescriptor).String())
		}
	}
	return strings.Join(segments, "/"), query
}
