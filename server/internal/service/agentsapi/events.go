package agentsapi

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
)

// silence is how long a stream goes without a sign of life.
const silence = 15 * time.Second

// errorEvent reports a failure on a stream or a socket.
type errorEvent struct {
	Type     string           `json:"type"`
	Status   int              `json:"status"`
	StreamID string           `json:"stream_id,omitzero"`
	Error    wire.AgentsError `json:"error"`
}

func newErrorEvent(err error, streamID string) errorEvent {
	status, body := wire.ToAgentsError(err)
	return errorEvent{"error", status, streamID, body}
}

// sendEvents sends a stream as server-sent events, and closes it. The headers go out
// first, since SDKs wait for them before they post input.
func sendEvents[T any](w http.ResponseWriter, r *http.Request, stream *agent.Stream[T], keepAlive string, describe func(T) (id string, kind api.EventType)) error {
	defer stream.Close()
	for name, value := range map[string]string{localHeader: "1", "Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"} {
		w.Header().Set(name, value)
	}
	w.WriteHeader(http.StatusOK)
	out := bufio.NewWriter(w) // It keeps its error for Flush.
	frame := func(kind api.EventType, event any) {
		data, _ := json.Marshal(event) // It came from JSON.
		fmt.Fprintf(out, "event: %s\ndata: %s\n\n", kind, data)
	}
	for over := false; out.Flush() == nil && http.NewResponseController(w).Flush() == nil && !over && r.Context().Err() == nil; {
		ctx, cancel := context.WithTimeout(r.Context(), silence)
		events, err := stream.Next(ctx)
		quiet := ctx.Err() != nil && errors.Is(err, ctx.Err())
		cancel()
		for _, event := range events {
			id, kind := describe(event)
			if id != "" {
				fmt.Fprintf(out, "id: %s\n", id)
			}
			frame(kind, event)
		}
		switch over = err != nil && !quiet; {
		case quiet:
			fmt.Fprintf(out, ": %s\n\n", keepAlive)
		case errors.Is(err, io.EOF):
			fmt.Fprintf(out, ": %s\n\n", wire.AgentsStreamEnd)
		case err != nil:
			frame("error", newErrorEvent(err, ""))
		}
	}
	return nil
}
