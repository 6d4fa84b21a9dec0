package client

import (
	"fmt"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
)

// maxCapture bounds what the client holds in memory of one stream or file, since
// a sandbox can send without end.
const maxCapture = 256 << 20

// boundedBuffer collects up to maxCapture bytes, and then fails.
type boundedBuffer struct{ bytes []byte }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.bytes)+len(p) > maxCapture {
		err := contract.ErrFileSizeLimit.Errorf("there is more than %d MiB to hold in memory", maxCapture>>20)
		err.Limit = maxCapture
		return 0, err.Suggest("Stream it: set the command's Stdout, or Open the file.")
	}
	b.bytes = append(b.bytes, p...)
	return len(p), nil
}

// headTail keeps the first and the last half of limit bytes.
type headTail struct {
	limit      int
	head, tail []byte
	total      int64
}

func (h *headTail) Write(p []byte) (int, error) {
	h.total += int64(len(p))
	n := min(len(p), h.limit/2-len(h.head))
	h.head = append(h.head, p[:n]...)
	h.tail = append(h.tail, p[n:]...)
	// Trimming only at twice the size keeps the cost for each byte constant.
	if keep := h.limit - h.limit/2; len(h.tail) > 2*keep {
		h.tail = append(h.tail[:0], h.tail[len(h.tail)-keep:]...)
	}
	return len(p), nil
}

func (h *headTail) keptTail() []byte { return h.tail[max(0, len(h.tail)-(h.limit-h.limit/2)):] }

func (h *headTail) omitted() int64 { return max(0, h.total-int64(h.limit)) }

func (h *headTail) bytes() []byte { return append(h.head, h.keptTail()...) }

// marked is bytes with a line that says what was left out.
func (h *headTail) marked() []byte {
	if h.omitted() == 0 {
		return h.bytes()
	}
	return slices.Concat(h.head, fmt.Appendf(nil, "\n... %d bytes left out ...\n", h.omitted()), h.keptTail())
}
