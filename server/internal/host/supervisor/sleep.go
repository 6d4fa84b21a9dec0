package supervisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
)

// This file is for machines that are paused on disk. Such a sandbox has control.AsleepFile, from
// which a client starts a new supervisor if this one has gone.

func (s *supervisor) asleepPath() string {
	return filepath.Join(s.description.GetDir(), control.AsleepFile)
}

func (s *supervisor) isAsleep() bool {
	_, err := os.Lstat(s.asleepPath())
	return err == nil
}

// putToSleep writes a paused machine to disk, if it is of a kind that can be.
func (s *supervisor) putToSleep(ctx context.Context) error {
	sleeper, ok := s.machine.(machine.Sleeper)
	if !ok {
		return nil
	}
	if image := s.description.GetImageDir(); image != "" {
		// A second name for its manifest keeps an image from being pruned when no lock does.
		_ = os.Link(filepath.Join(image, control.ManifestFile), filepath.Join(s.description.GetDir(), "image.json")) // or an earlier pause has
	}
	if err := sleeper.Sleep(ctx); err != nil {
		return err
	}
	s.networkMu.Lock()
	defer s.networkMu.Unlock()
	return s.storeDescription()
}

// storeDescription needs networkMu.
func (s *supervisor) storeDescription() error {
	description := proto.CloneOf(s.description)
	description.Network = s.network
	encoded, err := proto.Marshal(description)
	if err != nil {
		return err
	}
	draft, dir := s.asleepPath()+".new", s.description.GetDir()
	if err := os.WriteFile(draft, encoded, 0o600); err != nil {
		return err
	}
	if err := machine.Flush(draft, filepath.Join(dir, control.RecordFile)); err != nil {
		return err
	}
	if err := os.Rename(draft, s.asleepPath()); err != nil {
		return err
	}
	return machine.Flush(dir, filepath.Dir(dir))
}

func (s *supervisor) DropMemory(ctx context.Context, _ *controlv1.DropMemoryRequest) (*controlv1.DropMemoryResponse, error) {
	return &controlv1.DropMemoryResponse{}, s.call(ctx, s.alive, func(context.Context) error {
		s.pauseMu.Lock()
		defer s.pauseMu.Unlock()
		return s.dropMemory()
	})
}

// dropMemory needs pauseMu.
func (s *supervisor) dropMemory() error {
	sleeper, ok := s.machine.(machine.Sleeper)
	if !ok || !s.isAsleep() {
		return contract.ErrConflict.Errorf("the sandbox is not paused on disk").Suggest("Pause it first.")
	}
	return sleeper.DropMemory()
}

// noteAwake follows a resume. From here on the sandbox ends with its supervisor again.
func (s *supervisor) noteAwake() error {
	sleeper, ok := s.machine.(machine.Sleeper)
	if !ok {
		return nil
	}
	s.networkMu.Lock()
	defer s.networkMu.Unlock()
	if err := os.Remove(s.asleepPath()); err != nil && !errors.Is(err, fs.ErrNotExist) { // it may have been paused in memory
		return err
	}
	warning := sleeper.WakeWarning()
	if warning != "" {
		s.journal.Rewind()
	}
	// This also flushes the directory.
	return s.record.update(func(r *controlv1.LocalRecord) {
		if warning != "" {
			r.Warnings = append(r.Warnings, warning)
		}
	})
}

// takeOver clears the way for the new supervisor of a sandbox that is asleep, and returns its
// record. For any other sandbox it returns nil.
func (s *supervisor) takeOver() (*controlv1.LocalRecord, error) {
	if !s.description.GetMicrovm().GetAsleep() {
		return nil, nil
	}
	dir := s.description.GetDir()
	for _, socket := range []string{control.ServerSocket, control.SupervisorSocket} {
		_ = os.Remove(filepath.Join(dir, socket)) // if it stays, listening fails and says why
	}
	record, err := readRecord(dir)
	if err != nil {
		return nil, err
	}
	record.Paused, record.Padding = true, nil
	return record, nil
}

func readRecord(dir string) (*controlv1.LocalRecord, error) {
	encoded, err := os.ReadFile(filepath.Join(dir, control.RecordFile))
	if err != nil {
		return nil, err
	}
	record := &controlv1.LocalRecord{}
	return record, proto.Unmarshal(encoded, record)
}
