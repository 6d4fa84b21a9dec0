package app

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/memory"
)

// A client is disconnected if it takes less than stallBytes of a large reply in stallTime,
// while other calls are waiting for the memory that the reply holds.
const (
	stallBytes = 64 << 10
	stallTime  = 15 * time.Second
)

// watch serves a request with a memory lease, and records its progress if it has a name.
func (a *App) watch(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
	call, leave := a.calls.enter(w, r)
	defer leave()
	ctx, lease := a.budget.Lease(r.Context())
	defer lease.End()
	r = r.WithContext(ctx)
	if call != nil && r.Body != nil {
		r.Body = watchedBody{r.Body, call}
	}
	serve(&watchedWriter{ResponseWriter: w, call: call, budget: a.budget, lease: lease, stallTime: stallTime}, r)
}

type watchedWriter struct {
	http.ResponseWriter
	call      *call
	budget    *memory.Budget
	lease     *memory.Lease
	stallTime time.Duration
}

func (w *watchedWriter) Write(p []byte) (written int, err error) {
	if len(p) == 0 || !w.lease.Large() {
		return w.write(p)
	}
	for piece := range slices.Chunk(p, stallBytes) {
		stop := w.cutIfStalled()
		n, err := w.write(piece)
		stop()
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w *watchedWriter) write(p []byte) (int, error) {
	w.call.update(func() { w.call.writing = time.Now() })
	n, err := w.ResponseWriter.Write(p)
	w.call.update(func() { w.call.writing, w.call.written = time.Time{}, w.call.written+int64(n) })
	return n, err
}

// cutIfStalled makes the write that follows fail if it holds other calls up for too long.
func (w *watchedWriter) cutIfStalled() (stop func()) {
	var (
		mu      sync.Mutex // The writer must not be touched once its handler has returned.
		stopped bool
		timer   *time.Timer
	)
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(w.stallTime, func() {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case stopped:
		case w.budget.Contended():
			_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now())
		default:
			timer.Reset(w.stallTime)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
	}
}

// FlushError is what [http.ResponseController] calls.
func (w *watchedWriter) FlushError() error {
	w.call.update(func() { w.call.writing = time.Now() })
	err := http.NewResponseController(w.ResponseWriter).Flush()
	w.call.update(func() { w.call.writing, w.call.flushed = time.Time{}, w.call.written })
	return err
}

// Flush implements [http.Flusher].
func (w *watchedWriter) Flush() { _ = w.FlushError() }

// ReadFrom lets the download of a file use sendfile.
func (w *watchedWriter) ReadFrom(source io.Reader) (int64, error) {
	if w.call != nil {
		return io.Copy(struct{ io.Writer }{w}, source)
	}
	return io.Copy(w.ResponseWriter, source)
}

func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
