package builder

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
)

const (
	levelInfo, levelWarn, levelError = "info", "warn", "error"

	// Past maxOutputLines only the builder's own lines are logged, and the last keptLines of each command.
	maxOutputLines, keptLines = 10_000, 20
	maxLineBytes              = 2000
)

// buildLog writes a build's log. A line that cannot be stored is lost: the build itself
// notices at its next step that the database is down.
type buildLog struct {
	store  *store.Store
	build  store.Build
	step   string
	length int64
}

func (l *buildLog) line(level, text string) store.LogLine {
	text = strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), maxLineBytes)], "\x00", ""), "\ufffd")
	return store.LogLine{Time: time.Now(), Level: level, Step: l.step, Message: text}
}

func (l *buildLog) append(ctx context.Context, lines ...store.LogLine) {
	if len(lines) == 0 {
		return
	}
	if length, err := l.store.AppendBuildLog(ctx, l.build, lines); err == nil {
		l.length = length
	}
}

func (l *buildLog) say(ctx context.Context, level, format string, args ...any) {
	l.append(ctx, l.line(level, fmt.Sprintf(format, args...)))
}

// writer takes one command's output.
func (l *buildLog) writer(ctx context.Context) io.WriteCloser {
	return &outputWriter{log: l, ctx: ctx}
}

type outputWriter struct {
	log *buildLog
	ctx context.Context
	// The command writes its two streams from different goroutines.
	mu      sync.Mutex
	partial []byte
	// last are the latest lines that found the log full, and omitted counts those before them.
	last    []store.LogLine
	omitted int
}

func (w *outputWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var lines []store.LogLine
	for piece := range bytes.Lines(p) {
		w.partial = append(w.partial, piece[:min(len(piece), maxLineBytes-len(w.partial))]...)
		if !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		line := w.log.line(levelInfo, strings.TrimRight(string(w.partial), "\r\n"))
		w.partial = w.partial[:0]
		if w.log.length+int64(len(lines)) < maxOutputLines {
			lines = append(lines, line)
		} else if w.last = append(w.last, line); len(w.last) > keptLines {
			w.last, w.omitted = w.last[1:], w.omitted+1
		}
	}
	w.log.append(w.ctx, lines...)
	return len(p), nil
}

func (w *outputWriter) Close() error {
	if len(w.partial) > 0 {
		_, _ = w.Write([]byte("\n"))
	}
	if w.omitted > 0 {
		gap := w.log.line(levelWarn, fmt.Sprintf("%d lines are left out, since the log is full", w.omitted))
		gap.Time = w.last[0].Time
		w.log.append(w.ctx, gap)
	}
	w.log.append(w.ctx, w.last...)
	return nil
}
