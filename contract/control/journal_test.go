package control

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

func encodePage(now time.Time, events ...*controlv1.Event) []byte {
	body, _ := proto.Marshal(&controlv1.JournalPage{Now: timestamppb.New(now), Events: events})
	return body
}

func TestJournalTimesAreMovedToOurClock(t *testing.T) {
	theirs, ours := time.Unix(1000, 0), time.Now()
	event := &controlv1.Event{Sequence: 1, Kind: controlv1.EventKind_EVENT_KIND_COMMAND, Time: timestamppb.New(theirs.Add(-time.Minute))}
	page, err := decodeJournalPage(encodePage(theirs, event), 0, ours)
	if err != nil || !page.GetEvents()[0].GetTime().AsTime().Equal(ours.Add(-time.Minute)) {
		t.Fatal(page, err)
	}
}

func TestOversizedJournalPagesAreRefused(t *testing.T) {
	for _, events := range [][]*controlv1.Event{make([]*controlv1.Event, MaxJournalPageEvents+1), {{Message: strings.Repeat("x", MaxJournalPageBytes)}}} {
		if _, err := decodeJournalPage(encodePage(time.Now(), events...), 0, time.Now()); err == nil {
			t.Errorf("a page of %d events was accepted", len(events))
		}
	}
}

func FuzzJournalPage(f *testing.F) {
	now := time.Now()
	f.Add(encodePage(now,
		&controlv1.Event{Sequence: 3, Kind: controlv1.EventKind_EVENT_KIND_COMMAND},
		&controlv1.Event{Sequence: 9, Kind: controlv1.EventKind_EVENT_KIND_ENDED},
		&controlv1.Event{Sequence: 9, Kind: controlv1.EventKind_EVENT_KIND_FILE},
		&controlv1.Event{Sequence: 10, Kind: controlv1.EventKind_EVENT_KIND_REFUSED, Time: timestamppb.New(now.Add(time.Hour))},
		&controlv1.Event{Sequence: 11, Kind: controlv1.EventKind_EVENT_KIND_CELL, Message: strings.Repeat("✓", 5000)}))
	f.Fuzz(func(t *testing.T, body []byte) {
		last := uint64(5)
		page, _ := decodeJournalPage(body, last, now)
		for _, event := range page.GetEvents() {
			_, err := proto.Marshal(event)
			fromHost := event.GetKind() <= controlv1.EventKind_EVENT_KIND_REFUSED
			if err != nil || fromHost || event.GetSequence() <= last || event.GetTime().AsTime().After(now) || len(event.GetMessage()) > MaxEventTextBytes {
				t.Fatalf("after %d came %v (%v)", last, event, err)
			}
			last = event.GetSequence()
		}
	})
}
