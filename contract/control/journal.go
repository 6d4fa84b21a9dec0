package control

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// JournalPath serves what a server has done. A GET with the launch token returns a
// controlv1.JournalPage in binary protobuf. Its query has "after", the sequence number of the
// last event that the reader has, and "wait", the seconds to wait if there is no later one.
// Reading changes nothing, so a request can be repeated.
const JournalPath = "/abx.control.v1/journal"

// The limits of a controlv1.JournalPage.
const (
	MaxJournalPageBytes  = 64 << 10
	MaxJournalPageEvents = 512
	// MaxEventTextBytes bounds each text of an event.
	MaxEventTextBytes = 4 << 10
)

// ReadJournal asks the server at baseURL for the events after a sequence number. send must add
// the token. A server without a journal gives [contract.ErrFeatureNotSupported].
//
// The server is not trusted. The page has only kinds of event that a server may report, with
// rising sequence numbers above after, texts within their limit, and times on this machine's
// clock that are not in the future.
func ReadJournal(ctx context.Context, send func(*http.Request) (*http.Response, error), baseURL string, after uint64, wait time.Duration) (*controlv1.JournalPage, error) {
	url := fmt.Sprintf("%s%s?after=%d&wait=%d", baseURL, JournalPath, after, wait/time.Second)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := send(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound:
		return nil, contract.ErrFeatureNotSupported.Errorf("the sandbox's server keeps no record of events").
			Suggest("Use an abx-server of the same release as the client.")
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return nil, contract.ErrConnection.Errorf("a gateway could not reach the sandbox's server: status %d", response.StatusCode)
	default:
		return nil, contract.ErrProvider.Errorf("the sandbox's server answered a request for its events with status %d", response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, MaxJournalPageBytes+1))
	if err != nil {
		return nil, err
	}
	return decodeJournalPage(body, after, time.Now())
}

func decodeJournalPage(body []byte, after uint64, now time.Time) (*controlv1.JournalPage, error) {
	var sent controlv1.JournalPage
	if len(body) > MaxJournalPageBytes || proto.Unmarshal(body, &sent) != nil || len(sent.GetEvents()) > MaxJournalPageEvents {
		return nil, contract.ErrProvider.Errorf("the sandbox's server sent a malformed or oversized page of events")
	}
	// A virtual machine's clock may be far from ours, and then only each event's age counts. A
	// clock that agrees with ours is believed, since the reply's delay would disturb the order.
	sentAt := sent.GetNow().AsTime()
	if delay := now.Sub(sentAt); delay < 0 || delay > time.Second {
		sentAt = now
	}
	page := &controlv1.JournalPage{Now: timestamppb.New(now)}
	for _, event := range sent.GetEvents() {
		if event.GetSequence() <= after {
			continue
		}
		after = event.GetSequence()
		age := max(0, sent.GetNow().AsTime().Sub(event.GetTime().AsTime()))
		page.Events = append(page.Events, vetted(event, sentAt.Add(-age)))
	}
	page.More = sent.GetMore() && len(page.GetEvents()) > 0
	return page, nil
}

// vetted copies the known fields of an event. One that only a host may record, such as the
// sandbox's end, or that comes from a later release, becomes a gap.
func vetted(event *controlv1.Event, at time.Time) *controlv1.Event {
	copied := &controlv1.Event{Version: Version, Sequence: event.GetSequence(), Time: timestamppb.New(at), Kind: event.GetKind()}
	switch event.GetKind() {
	case controlv1.EventKind_EVENT_KIND_COMMAND, controlv1.EventKind_EVENT_KIND_CELL, controlv1.EventKind_EVENT_KIND_EXIT,
		controlv1.EventKind_EVENT_KIND_FILE, controlv1.EventKind_EVENT_KIND_LIMIT, controlv1.EventKind_EVENT_KIND_DENIED:
		copied.Message, copied.CommandId, copied.Path = clip(event.GetMessage()), clip(event.GetCommandId()), clip(event.GetPath())
		copied.ExitCode, copied.DurationNanos = event.ExitCode, max(0, event.GetDurationNanos())
	case controlv1.EventKind_EVENT_KIND_GAP:
		copied.Message = "events are missing, since the server's journal was full"
	default:
		copied.Kind, copied.Message = controlv1.EventKind_EVENT_KIND_GAP, "the server reported an event of a kind that is not accepted from it"
	}
	return copied
}

func clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), MaxEventTextBytes)], "")
}
