package agentsapi

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
)

// The names of the parameters in paths.
const (
	sessionID  = "id"
	turnID     = "turn_id"
	artifactID = "artifact_id"
	subagentID = "subagent_id"
)

func (h *handlers) AgentsSessionsCreate(w http.ResponseWriter, r *http.Request) error {
	var read reading
	c, in, err := begin[api.SessionParams](h, r, &read)
	if err != nil {
		return err
	}
	session, err := c.CreateSession(in)
	if err != nil || !read.stream {
		return reply[api.Session](w)(session, err)
	}
	stream, err := c.History(session.ID)
	if err != nil {
		return err
	}
	return sendEvents(w, r, stream, "ping", sessionFrame)
}

func sessionFrame(event api.Event) (id string, kind api.EventType) {
	return strings.TrimLeft(strings.TrimPrefix(event.EventID, "evt_"), "0"), event.Type
}

func (h *handlers) AgentsSessionsList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).Sessions)
}

func (h *handlers) AgentsSessionsGet(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, sessionID, (*agent.Caller).Session)
}

func (h *handlers) AgentsSessionsUpdate(w http.ResponseWriter, r *http.Request) error {
	return serveUpdate(h, w, r, sessionID, (*agent.Caller).UpdateSession)
}

func (h *handlers) AgentsSessionsDelete(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, sessionID, (*agent.Caller).DeleteSession)
}

func (h *handlers) AgentsSessionsEventsCreate(w http.ResponseWriter, r *http.Request) error {
	c, in, err := begin[api.InputParams](h, r, &reading{})
	if err == nil {
		err = c.Post(r.PathValue(sessionID), in)
	}
	if err == nil {
		w.Header().Set(localHeader, "1")
		w.WriteHeader(http.StatusAccepted)
	}
	return err
}

func (h *handlers) AgentsSessionsEventsStream(w http.ResponseWriter, r *http.Request) error {
	c, in, err := begin[api.StreamParams](h, r, &reading{})
	if err != nil {
		return err
	}
	// A client that reconnects by itself keeps the URL, and sends how far it got.
	stream, err := c.Events(r.PathValue(sessionID), cmp.Or(r.Header.Get("Last-Event-ID"), in.After))
	if err != nil {
		return err
	}
	return sendEvents(w, r, stream, "ping", sessionFrame)
}

// The routes of a subagent's turns and items are a session's with one more id. A missing one is "".

func (h *handlers) AgentsSessionsItemsList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, in *api.ListParams) (*api.List[api.Item], error) {
		return c.Items(r.PathValue(sessionID), r.PathValue(subagentID), r.PathValue(turnID), in)
	})
}

func (h *handlers) AgentsSessionsTurnsList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, in *api.ListParams) (*api.List[api.Turn], error) {
		return c.Turns(r.PathValue(sessionID), r.PathValue(subagentID), in)
	})
}

func (h *handlers) AgentsSessionsTurnsGet(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, _ *none) (*api.Turn, error) {
		return c.Turn(r.PathValue(sessionID), r.PathValue(subagentID), r.PathValue(turnID))
	})
}

func (h *handlers) AgentsSessionsTurnsItemsList(w http.ResponseWriter, r *http.Request) error {
	return h.AgentsSessionsItemsList(w, r)
}

func (h *handlers) AgentsSubagentsItemsList(w http.ResponseWriter, r *http.Request) error {
	return h.AgentsSessionsItemsList(w, r)
}

func (h *handlers) AgentsSubagentsTurnsList(w http.ResponseWriter, r *http.Request) error {
	return h.AgentsSessionsTurnsList(w, r)
}

func (h *handlers) AgentsSubagentsTurnsGet(w http.ResponseWriter, r *http.Request) error {
	return h.AgentsSessionsTurnsGet(w, r)
}

func (h *handlers) AgentsSubagentsTurnsItemsList(w http.ResponseWriter, r *http.Request) error {
	return h.AgentsSessionsItemsList(w, r)
}

func (h *handlers) AgentsSubagentsList(w http.ResponseWriter, r *http.Request) error {
	return serveUnder(h, w, r, sessionID, (*agent.Caller).Subagents)
}

func (h *handlers) AgentsSubagentsGet(w http.ResponseWriter, r *http.Request) error {
	return servePair(h, w, r, sessionID, subagentID, (*agent.Caller).Subagent)
}

func (h *handlers) AgentsTracesList(w http.ResponseWriter, r *http.Request) error {
	return serveUnder(h, w, r, sessionID, (*agent.Caller).Traces)
}

func (h *handlers) AgentsArtifactsList(w http.ResponseWriter, r *http.Request) error {
	return serveUnder(h, w, r, sessionID, (*agent.Caller).Artifacts)
}

func (h *handlers) AgentsArtifactsGet(w http.ResponseWriter, r *http.Request) error {
	return servePair(h, w, r, sessionID, artifactID, (*agent.Caller).Artifact)
}

func (h *handlers) AgentsArtifactsDelete(w http.ResponseWriter, r *http.Request) error {
	return servePair(h, w, r, sessionID, artifactID, (*agent.Caller).DeleteArtifact)
}

func (h *handlers) AgentsArtifactsContent(w http.ResponseWriter, r *http.Request) error {
	c, _, err := begin[none](h, r, &reading{})
	if err != nil {
		return err
	}
	artifact, content, err := c.OpenArtifact(r.PathValue(sessionID), r.PathValue(artifactID))
	if err != nil {
		return err
	}
	defer content.Close()
	for name, value := range map[string]string{
		localHeader: "1", "Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
		"Content-Disposition": mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(artifact.Path)}),
		"Content-Length":      strconv.FormatInt(artifact.SizeBytes, 10),
	} {
		w.Header().Set(name, value)
	}
	w.WriteHeader(http.StatusOK)
	_, err = io.Copy(w, content)
	return err
}
