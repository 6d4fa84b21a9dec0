package wire

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	contentBuffer = 64 << 10
	// maxEnvelope bounds what stands before the content, and what stands after it.
	maxEnvelope = 1 << 20
)

// RequestEnvelope returns what stands before and after the base64 of a request's content.
func RequestEnvelope(request proto.Message) (head, tail []byte) {
	m := request.ProtoReflect()
	return appendContentKey(encoder{sparse: true}.members([]byte("{"), m), m), []byte(`"}`)
}

// ReplyHead returns what stands before the base64 of a reply's content. It
// depends only on the reply's type.
func ReplyHead(reply proto.Message) []byte {
	return appendContentKey([]byte("{"), reply.ProtoReflect())
}

// ReplyTail returns what stands after it.
func ReplyTail(reply proto.Message) []byte {
	return closeWith(encoder{}.members([]byte(`",`), reply.ProtoReflect()), '}')
}

func appendContentKey(dst []byte, m protoreflect.Message) []byte {
	return append(appendKey(dst, findField(m, (*field).isContent).key), '"')
}

// ReadRequestContent reads a request's body up to its content, and returns a
// reader of the decoded bytes. Members that come after the content are set in
// the request when that reader reaches its end, which it does only if the whole
// document is sound.
func ReadRequestContent(body io.Reader, request proto.Message) (io.Reader, error) {
	return readContent(decoder{}, body, request.ProtoReflect())
}

// ReadReplyContent is [ReadRequestContent] for a reply.
func ReadReplyContent(body io.Reader, reply proto.Message) (io.Reader, error) {
	return readContent(decoder{strict: true}, body, reply.ProtoReflect())
}

type contentReader struct {
	decoder
	message protoreflect.Message
	field   *field
	source  *bufio.Reader
	before  members

	encoded []byte // read, but not yet decoded
	buffer  []byte
	decoded []byte // the unread part of buffer
	padded  bool
	err     error
}

func readContent(d decoder, body io.Reader, m protoreflect.Message) (io.Reader, error) {
	r := &contentReader{decoder: d, message: m, field: findField(m, (*field).isContent), before: members{}}
	r.source = bufio.NewReaderSize(body, contentBuffer)
	if start, err := r.source.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
		_, _ = r.source.Discard(len(start))
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if err := r.readHead(); err != nil {
		return nil, err
	}
	return r, nil
}

// readHead reads up to the quote that opens the content.
func (r *contentReader) readHead() error {
	var head []byte
	depth, inString, escaped, keyStart := 0, false, false, 0
	for len(head) < maxEnvelope {
		c, err := r.source.ReadByte()
		if errors.Is(err, io.EOF) {
			return r.withoutContent(head)
		} else if err != nil {
			return err
		}
		head = append(head, c)
		switch {
		case inString:
			inString, escaped = c != '"' || escaped, c == '\\' && !escaped
		case c == '"' && depth == 1 && r.opensContent(head[keyStart:len(head)-1]):
			return r.setMembers(append(head, `"}`...))
		case c == '"':
			inString = true
		case c == '{' || c == '[':
			if depth++; depth == 1 {
				keyStart = len(head)
			}
		case c == '}' || c == ']':
			depth--
		case c == ',' && depth == 1:
			keyStart = len(head)
		}
	}
	return r.errorf("more than %d bytes stand before %s", maxEnvelope, r.field.key)
}

// opensContent reports whether text is the content's key and a colon.
func (r *contentReader) opensContent(text []byte) bool {
	const longest = 1024 // keeps malformed input from being scanned again at every quote
	if len(text) > longest {
		return false
	}
	quoted, found := bytes.CutSuffix(bytes.TrimSpace(text), []byte(":"))
	var key string
	return found && json.Unmarshal(quoted, &key) == nil && key == r.field.key
}

// withoutContent explains a document that has ended before any content.
func (r *contentReader) withoutContent(document []byte) error {
	if len(bytes.TrimSpace(document)) > 0 {
		if _, err := r.object(document); err != nil {
			return err
		}
	}
	return r.errorf("%s is required, as a string", r.field.key)
}

func (r *contentReader) setMembers(document []byte) error {
	if !utf8.Valid(document) {
		return r.errorf("the body is not UTF-8")
	}
	object, err := r.object(document)
	if err != nil {
		return err
	}
	for key, value := range object {
		if r.before[key] != nil {
			return r.errorf("%s is given twice", key)
		}
		r.before[key] = value
	}
	return r.members(object, r.message)
}

func (r *contentReader) Read(p []byte) (int, error) {
	for len(r.decoded) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.err = r.fill()
	}
	n := copy(p, r.decoded)
	r.decoded = r.decoded[n:]
	return n, nil
}

// fill decodes what has arrived, waiting for at least one byte.
func (r *contentReader) fill() error {
	if _, err := r.source.Peek(1); err != nil {
		return r.cut(err)
	}
	window, _ := r.source.Peek(r.source.Buffered())
	plain := window
	for _, stop := range []byte{'\\', '"'} {
		if at := bytes.IndexByte(plain, stop); at >= 0 {
			plain = plain[:at]
		}
	}
	r.encoded = append(r.encoded, plain...)
	_, _ = r.source.Discard(len(plain))
	closed := len(plain) < len(window) && window[len(plain)] == '"'
	if len(plain) < len(window) && !closed {
		if err := r.unescape(); err != nil {
			return err
		}
	}

	whole := r.encoded[:len(r.encoded)/4*4]
	var err error
	r.buffer, err = base64.StdEncoding.AppendDecode(r.buffer[:0], whole)
	if err != nil || r.padded && len(r.encoded) > 0 || closed && len(whole) < len(r.encoded) ||
		bytes.IndexByte(whole, '\n') >= 0 || bytes.IndexByte(whole, '\r') >= 0 {
		return r.wrongType(r.field, base64Form)
	}
	r.padded = r.padded || bytes.HasSuffix(whole, []byte("="))
	r.decoded, r.encoded = r.buffer, append(r.encoded[:0], r.encoded[len(whole):]...)
	if closed {
		return r.readTail()
	}
	return nil
}

// unescape reads one escape. Some JSON encoders escape /, + and =.
func (r *contentReader) unescape() error {
	escape, err := r.source.Peek(2)
	if err == nil && escape[1] == 'u' {
		escape, err = r.source.Peek(6)
	}
	if err != nil {
		return r.cut(err)
	}
	c, err := strconv.ParseUint(string(escape[2:]), 16, 7)
	if escape[1] == '/' {
		c = '/'
	} else if err != nil {
		return r.wrongType(r.field, base64Form)
	}
	r.encoded = append(r.encoded, byte(c))
	_, err = r.source.Discard(len(escape))
	return err
}

func (r *contentReader) readTail() error {
	tail, err := io.ReadAll(io.LimitReader(r.source, maxEnvelope))
	if err != nil {
		return err
	}
	if len(tail) == maxEnvelope {
		return r.errorf("more than %d bytes stand after %s", maxEnvelope, r.field.key)
	}
	// The tail begins with the closing quote, so a stand-in member makes it a document.
	if err := r.setMembers(append([]byte(`{"\u0000":"`), tail...)); err != nil {
		return err
	}
	return io.EOF
}

func (r *contentReader) cut(err error) error {
	if errors.Is(err, io.EOF) {
		return r.errorf("the body ends inside %s", r.field.key)
	}
	return err
}
