package events_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/events"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSandboxDir(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "local", "sandboxes", "0123")
	check(t, os.MkdirAll(dir, 0o700))
	return dir
}

func readEnded(t *testing.T, dir string) (all []*controlv1.Event, size int64) {
	paths, _ := filepath.Glob(control.EndedEventsDir(dir) + "/*/0123")
	if len(paths) != 1 {
		t.Fatalf("the ended records are %v", paths)
	}
	file, err := os.Open(paths[0])
	check(t, err)
	defer file.Close()
	info, err := file.Stat()
	check(t, err)
	for reader := bufio.NewReader(file); ; {
		event := &controlv1.Event{}
		err := protodelim.UnmarshalFrom(reader, event)
		if errors.Is(err, io.EOF) {
			return all, info.Size()
		}
		check(t, err)
		all = append(all, event)
	}
}

func TestFullRecordKeepsTheNewestAndSaysSo(t *testing.T) {
	dir := newSandboxDir(t)
	record := events.In(dir)
	const count = 6000
	for i := range count {
		record.Add(controlv1.EventKind_EVENT_KIND_REFUSED, fmt.Sprint(i, " ", strings.Repeat("\xff.", 500)))
	}
	record.End("it was killed")
	record.Add(controlv1.EventKind_EVENT_KIND_REFUSED, "too late")

	all, size := readEnded(t, dir)
	gap := slices.IndexFunc(all, func(e *controlv1.Event) bool { return e.GetKind() == controlv1.EventKind_EVENT_KIND_GAP })
	if size > 4<<20+4096 || gap < 0 || all[len(all)-1].GetMessage() != "it was killed" {
		t.Fatalf("%d bytes, from %v to %v", size, all[0], all[len(all)-1])
	}
	kept := all[gap+1 : len(all)-1]
	for i, event := range kept {
		if want := fmt.Sprint(count-len(kept)+i, " "); !strings.HasPrefix(event.GetMessage(), want) {
			t.Fatalf("event %d is not number %s", i, want)
		}
	}
}

func TestRecordsOlderThanADayAreRemoved(t *testing.T) {
	dir := newSandboxDir(t)
	filedAt := func(age time.Duration) string {
		hour := filepath.Join(control.EndedEventsDir(dir), strconv.FormatInt(time.Now().Add(-age).Truncate(time.Hour).Unix(), 10))
		check(t, os.MkdirAll(hour, 0o700))
		return hour
	}
	recent, old := filedAt(23*time.Hour), filedAt(26*time.Hour)
	events.In(dir).End("it was killed")
	_, err := os.Stat(recent)
	check(t, err)
	if _, err := os.Stat(old); err == nil {
		t.Error("the old records are still there")
	}
}
