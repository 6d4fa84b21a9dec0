// Package oversize makes Connect refuse a message that is too large without delay. Left to
// itself it first reads and inflates all of it, which for an endless one takes for ever.
package oversize

import (
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strings"

	"connectrpc.com/connect"
)

// courtesy is how far past the limit a message is still read. Many clients look at
// the reply only when they have sent everything.
const courtesy = 64 << 20

var errUnread = errors.New("the rest was not read")

// Limit is the handler's option for messages of at most this size. Its requests must pass [Guard].
func Limit(bytes int) connect.HandlerOption {
	if bytes <= 0 {
		return connect.WithHandlerOptions()
	}
	return connect.WithHandlerOptions(
		connect.WithReadMaxBytes(bytes),
		connect.WithCompression("gzip",
			func() connect.Decompressor { return &inflater{limit: int64(bytes)} },
			func() connect.Compressor { return gzip.NewWriter(io.Discard) }),
	)
}

type inflater struct {
	gzip.Reader
	limit, left int64
}

func (i *inflater) Reset(compressed io.Reader) error {
	i.left = i.limit
	return i.Reader.Reset(compressed)
}

func (i *inflater) Read(to []byte) (int, error) {
	if i.left < 0 {
		return 0, errUnread
	}
	n, err := i.Reader.Read(to)
	i.left -= int64(n)
	return n, err
}

// Guard returns the request's body, which fails where a message goes on far past the limit.
func Guard(r *http.Request, limit int) io.ReadCloser {
	most, kind := int64(limit)+courtesy, strings.ToLower(r.Header.Get("Content-Type"))
	switch {
	case limit <= 0, r.ContentLength >= 0 && r.ContentLength <= most:
		return r.Body
	case strings.HasPrefix(kind, "application/connect"), strings.HasPrefix(kind, "application/grpc"):
		return &frames{ReadCloser: r.Body, most: most}
	}
	return http.MaxBytesReader(nil, r.Body, most)
}

// frames follows the lengths in a stream's five-byte prefixes.
type frames struct {
	io.ReadCloser
	most   int64
	prefix [5]byte
	have   int   // bytes of the prefix
	left   int64 // bytes of the message
}

func (f *frames) Read(to []byte) (int, error) {
	if f.left > f.most {
		return 0, errUnread
	}
	if f.left > 0 {
		n, err := f.ReadCloser.Read(to[:min(int64(len(to)), f.left)])
		f.left -= int64(n)
		return n, err
	}
	n, err := f.ReadCloser.Read(to[:min(len(to), len(f.prefix)-f.have)])
	if f.have += copy(f.prefix[f.have:], to[:n]); f.have == len(f.prefix) {
		f.have, f.left = 0, int64(binary.BigEndian.Uint32(f.prefix[1:]))
	}
	return n, err
}
