package serve

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const maxLogEntries = 1000

// logEntry is E2B's SandboxLogEntry.
type logEntry struct {
	Timestamp time.Time         `json:"timestamp"`
	Level     string            `json:"level"`
	Message   string            `json:"message"`
	Fields    map[string]string `json:"fields"`
}

// logLine is the older form, whose line E2B's CLI reads as JSON.
type logLine struct {
	Timestamp time.Time `json:"timestamp"`
	Line      string    `json:"line"`
}

func entryOf(e provider.Event) logEntry {
	entry := logEntry{e.Time.UTC(), "info", e.Message, map[string]string{"kind": string(e.Kind), "command_id": e.CommandID, "path": e.Path}}
	if slices.Contains([]provider.EventKind{provider.EventRefused, provider.EventDenied, provider.EventLimit, provider.EventGap}, e.Kind) {
		entry.Level = "warn"
	}
	if e.ExitCode != nil {
		entry.Fields["exit_code"], entry.Fields["duration_ms"] = strconv.Itoa(*e.ExitCode), strconv.FormatInt(e.Duration.Milliseconds(), 10)
	}
	maps.DeleteFunc(entry.Fields, func(_, value string) bool { return value == "" })
	return entry
}

func lineOf(entry logEntry) logLine {
	fields := map[string]string{"level": entry.Level, "message": entry.Message, "logger": "abx"}
	maps.Copy(fields, entry.Fields)
	line, _ := json.Marshal(fields) // texts always encode
	return logLine{entry.Timestamp, string(line)}
}

// recordOf returns the provider's record of a sandbox, or where it has none, the lifecycle events.
func (s *Service) recordOf(ctx context.Context, sandbox store.Sandbox) (record []provider.Event, err error) {
	if recorder, ok := s.Provider.(provider.Recorder); ok {
		for e, err := range recorder.Events(ctx, sandbox.ID) {
			if errors.Is(err, contract.ErrSandboxNotFound) {
				break // the provider keeps its record for less long than the store
			} else if err != nil {
				return nil, err
			}
			if e.Time.Before(sandbox.StartedAt) {
				e.Time = sandbox.StartedAt // it was waiting in a pool
			}
			record = append(record, e)
		}
	}
	if len(record) > 0 {
		return record, nil
	}
	events, err := s.Store.Events(ctx, store.EventQuery{TeamID: sandbox.TeamID, SandboxID: sandbox.ID, Kinds: store.EventKinds, Limit: maxLogEntries})
	slices.Reverse(events)
	return mapped(events, func(e store.Event) provider.Event {
		return provider.Event{Time: e.Time, Kind: provider.EventKind(e.Kind), Message: eventType(e.Kind)}
	}), err
}

func (s *Service) logs(r *request, sandbox store.Sandbox) error {
	query, err := r.logQuery(maxLogEntries)
	if err != nil {
		return err
	}
	record, err := s.recordOf(r.Context(), sandbox)
	if err != nil {
		return err
	}
	search := r.URL.Query().Get("search")
	entries := slices.DeleteFunc(mapped(record, entryOf), func(entry logEntry) bool {
		side := entry.Timestamp.Truncate(time.Millisecond).Compare(query.From)
		outside := !query.From.IsZero() && (query.Backward && side > 0 || !query.Backward && side < 0)
		return outside || !slices.Contains(query.Levels, entry.Level) || !strings.Contains(entry.Message, search)
	})
	if query.Backward {
		slices.Reverse(entries)
	}
	entries = entries[min(query.Offset, len(entries)):]
	entries = entries[:min(query.Limit, len(entries))]
	if strings.HasPrefix(r.URL.Path, "/v2/") {
		return r.reply(http.StatusOK, map[string][]logEntry{"logs": entries})
	}
	return r.reply(http.StatusOK, struct {
		Logs       []logLine  `json:"logs"`
		LogEntries []logEntry `json:"logEntries"`
	}{mapped(entries, lineOf), entries})
}
