package agentsapi

import (
	"net/http"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
)

const responseID = "response_id"

func (h *handlers) AgentsResponsesCreate(w http.ResponseWriter, r *http.Request) error {
	var read reading
	c, in, err := begin[api.ResponseParams](h, r, &read)
	if err != nil {
		return err
	}
	response, err := c.CreateResponse(in)
	if err != nil {
		return err
	}
	if in.Reasoning != nil && !c.TakesEffort(response.Label.Runtime) {
		read.ignored = append(read.ignored, "reasoning")
	}
	if read.ignored != nil {
		w.Header().Set(ignoredHeader, strings.Join(read.ignored, ","))
	}
	id, stored := response.ID, response.Store
	forget := func() {
		if !stored {
			_, _ = c.DeleteResponse(id) // Someone may have done so.
		}
	}
	if read.stream {
		defer forget()
		return streamResponse(w, r, c, id, -1)
	}
	if !in.Background {
		response, err = c.AwaitResponse(r.Context(), id)
	}
	forget()
	return reply[api.Response](w)(response, err)
}

func streamResponse(w http.ResponseWriter, r *http.Request, c *agent.Caller, id string, after int) error {
	stream, err := c.ResponseEvents(id, after)
	if err != nil {
		return err
	}
	return sendEvents(w, r, stream, "keep-alive", func(event api.ResponseEvent) (string, api.EventType) { return "", event.Type })
}

func (h *handlers) AgentsResponsesGet(w http.ResponseWriter, r *http.Request) error {
	var read reading
	c, in, err := begin[api.ResponseStreamParams](h, r, &read)
	switch {
	case err != nil:
		return err
	case !read.stream:
		return reply[api.Response](w)(c.Response(r.PathValue(responseID)))
	case in.StartingAfter == nil:
		in.StartingAfter = new(-1)
	}
	return streamResponse(w, r, c, r.PathValue(responseID), *in.StartingAfter)
}

func (h *handlers) AgentsResponsesDelete(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, responseID, (*agent.Caller).DeleteResponse)
}

func (h *handlers) AgentsResponsesCancel(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, responseID, (*agent.Caller).CancelResponse)
}

func (h *handlers) AgentsResponsesInputItems(w http.ResponseWriter, r *http.Request) error {
	return serveUnder(h, w, r, responseID, (*agent.Caller).InputItems)
}

func (h *handlers) AgentsResponsesCompact(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, in *api.CompactParams) (*api.Compaction, error) {
		return c.Compact(r.Context(), in)
	})
}

func (h *handlers) AgentsCannotResponsesInputTokens(_ http.ResponseWriter, r *http.Request) error {
	return refuse(r)
}

func (h *handlers) AgentsModelsList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, _ *none) (*api.List[api.Model], error) { return c.Models() })
}

func (h *handlers) AgentsModelsGet(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, "model", (*agent.Caller).Model)
}

func (h *handlers) AgentsCannotModelsDelete(_ http.ResponseWriter, r *http.Request) error {
	return refuse(r)
}
