package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
)

// sleepy is a machine that cannot wake while the disk is full.
type sleepy struct {
	machine.Machine
	isAsleep, isDiskFull bool
}

func (*sleepy) Pause(context.Context) error { return nil }
func (*sleepy) WakeWarning() string         { return "" }
func (*sleepy) DropMemory() error           { return nil }

var _ machine.Sleeper = (*sleepy)(nil)

func (m *sleepy) Sleep(context.Context) error {
	m.isAsleep = true
	return nil
}

func (m *sleepy) Resume() error {
	if m.isDiskFull {
		return unix.ENOSPC
	}
	m.isAsleep = false
	return nil
}

func TestMachineThatCannotWakeStaysPaused(t *testing.T) {
	for name, fillsDuringPause := range map[string]bool{"the disk fills after the pause": false, "the disk fills during the pause": true} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			dir, m := t.TempDir(), &sleepy{}
			record, err := createRecord(dir, &controlv1.LocalRecord{}, false)
			must(err)
			s := &supervisor{description: &controlv1.LocalLaunch{Dir: dir}, machine: m, stillness: &stillness{machine: m}, record: record, alive: t.Context()}
			fails := func() error { return s.pause(t.Context()) }
			if !fillsDuringPause {
				must(s.pause(t.Context()))
				fails = s.resume
			}

			m.isDiskFull = true
			must(os.Symlink("/dev/full", filepath.Join(dir, control.AsleepFile+".new")))
			if err := fails(); err == nil || !record.get().GetPaused() || s.isAsleep() == fillsDuringPause {
				t.Fatalf("got %v, with the record %v; it outlasts its supervisor: %t", err, record.get(), s.isAsleep())
			}
			m.isDiskFull = false
			if must(s.resume()); m.isAsleep || record.get().GetPaused() {
				t.Error("it has not woken")
			}
		})
	}
}
