package serve

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	eventTypePrefix = "sandbox.lifecycle."
	eventVersion    = "v2"
	eventsPerPage   = 10
)

// event is a lifecycle event as E2B's API gives it.
type event struct {
	ID          string    `json:"id"`
	Version     string    `json:"version"`
	Type        string    `json:"type"`
	Timestamp   time.Time `json:"timestamp"`
	Data        eventData `json:"eventData"`
	SandboxID   string    `json:"sandboxId"`
	ExecutionID string    `json:"sandboxExecutionId"`
	TemplateID  string    `json:"sandboxTemplateId"`
	BuildID     string    `json:"sandboxBuildId"`
	TeamID      string    `json:"sandboxTeamId"`
}

// eventPayload is the same event as a webhook gets it.
type eventPayload struct {
	ID          string    `json:"id"`
	Version     string    `json:"version"`
	Type        string    `json:"type"`
	Timestamp   time.Time `json:"timestamp"`
	Data        eventData `json:"event_data"`
	SandboxID   string    `json:"sandbox_id"`
	ExecutionID string    `json:"sandbox_execution_id"`
	TemplateID  string    `json:"sandbox_template_id"`
	BuildID     string    `json:"sandbox_build_id"`
	TeamID      string    `json:"sandbox_team_id"`
}

type eventData struct {
	Metadata   map[string]string `json:"sandbox_metadata"`
	SetTimeout time.Time         `json:"set_timeout,omitzero"`
	KillReason string            `json:"kill_reason,omitempty"`
	Execution  execution         `json:"execution,omitzero"`
}

type execution struct {
	StartedAt    time.Time `json:"started_at"`
	Milliseconds int64     `json:"execution_time"`
}

func eventType(kind store.EventKind) string { return eventTypePrefix + string(kind) }

func describeEvent(e store.Event) event {
	detail := e.Detail
	data := eventData{Metadata: e2bapi.Visible(detail.Metadata), KillReason: detail.EndReason}
	switch e.Kind {
	case store.EventUpdated:
		data.SetTimeout = detail.Deadline
	case store.EventKilled, store.EventPaused:
		data.Execution = execution{detail.StartedAt, e.Time.Sub(detail.StartedAt).Milliseconds()}
	}
	// A retry key gives a sandbox's id again, and this tells the two apart.
	run := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, e.SandboxID, detail.StartedAt.UnixMicro())).String()
	return event{
		e.ID, eventVersion, eventType(e.Kind), e.Time, data, e.SandboxID, run, detail.Metadata[templateMetadata], detail.Metadata[buildMetadata], e.TeamID,
	}
}

// eventKinds reads the names of types of event. None means all.
func eventKinds(types []string) ([]store.EventKind, error) {
	known := mapped(store.EventKinds, eventType)
	for _, name := range types {
		if !slices.Contains(known, name) {
			return nil, contract.ErrInvalidArgument.Errorf("%q is no type of event: there are %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(store.EventKinds), func(kind store.EventKind) bool {
		return len(types) > 0 && !slices.Contains(types, eventType(kind))
	}), nil
}

// remembered gives a handler the row of the sandbox in the path, which may have ended.
func (s *Service) remembered(handle func(*request, store.Sandbox) error) handler {
	return func(r *request) error {
		id := strings.ToLower(r.PathValue("sandbox"))
		row, err := s.Store.Sandbox(r.Context(), id)
		switch {
		case err != nil:
			return err
		case row != nil && row.TeamID == r.team.ID:
			return handle(r, *row)
		}
		// A copy with another store may just have made it.
		return s.owned(func(r *request, sandbox *provider.Handle) error { return handle(r, rowOf(sandbox.Info)) })(r)
	}
}

func (s *Service) teamEvents(r *request) error { return s.sandboxEvents(r, store.Sandbox{}) }

func (s *Service) sandboxEvents(r *request, sandbox store.Sandbox) error {
	offset, offsetErr := r.number("offset", 0, math.MaxInt32)
	limit, limitErr := r.number("limit", eventsPerPage, e2bapi.PageSize)
	kinds, kindsErr := eventKinds(r.list("types"))
	oldestFirst, orderErr := strconv.ParseBool(cmp.Or(r.URL.Query().Get("orderAsc"), "false"))
	if orderErr != nil {
		orderErr = contract.ErrInvalidArgument.Errorf("orderAsc is true or false")
	}
	if err := cmp.Or(offsetErr, limitErr, kindsErr, orderErr); err != nil {
		return err
	}
	events, err := s.Store.Events(r.Context(), store.EventQuery{
		TeamID: r.team.ID, SandboxID: sandbox.ID, Kinds: kinds, OldestFirst: oldestFirst, Offset: offset, Limit: limit,
	})
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, mapped(events, describeEvent))
}
