package supervisor

import (
	"context"
	"errors"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/confine"
	"github.com/agent-sandbox-go/abx/server/internal/layer"
)

// whileAlive runs one call at a time, with a context that also ends with the sandbox.
func (s *supervisor) whileAlive(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.alive.Err()
	if err == nil {
		err = call(ctx)
	}
	if err != nil && s.alive.Err() != nil {
		err = s.ended()
	}
	return wire.ToRPCError(err)
}

func (s *supervisor) ended() error {
	return contract.ErrSandboxNotFound.Errorf("the sandbox local:%s has ended", s.GetId())
}

func (s *supervisor) Describe(ctx context.Context, _ *controlv1.DescribeRequest) (*controlv1.DescribeResponse, error) {
	reply := &controlv1.DescribeResponse{}
	return reply, s.whileAlive(ctx, func(context.Context) error {
		reply.Description = proto.CloneOf(s.LocalLaunch)
		reply.Description.Launch.Deadline = s.record.GetDeadline()
		return nil
	})
}

func (s *supervisor) MoveDeadline(ctx context.Context, in *controlv1.MoveDeadlineRequest) (*controlv1.MoveDeadlineResponse, error) {
	return &controlv1.MoveDeadlineResponse{}, s.whileAlive(ctx, func(context.Context) error {
		if err := s.publish(func(r *controlv1.LocalRecord) { r.Deadline = in.GetDeadline() }); err != nil {
			return err
		}
		if !s.end.Move(in.GetDeadline().AsTime()) {
			return s.ended()
		}
		return nil
	})
}

func (s *supervisor) SetNetwork(ctx context.Context, in *controlv1.SetNetworkRequest) (*controlv1.SetNetworkResponse, error) {
	return &controlv1.SetNetworkResponse{}, s.whileAlive(ctx, func(context.Context) error {
		rules, err := newRules(in.GetNetwork())
		if err == nil {
			s.Network = in.GetNetwork()
			s.proxy.SetRules(rules)
		}
		return err
	})
}

func (s *supervisor) SetPaused(ctx context.Context, in *controlv1.SetPausedRequest) (*controlv1.SetPausedResponse, error) {
	return &controlv1.SetPausedResponse{}, s.whileAlive(ctx, func(ctx context.Context) error {
		mark := func(r *controlv1.LocalRecord) { r.Paused = in.GetPaused() }
		switch {
		case in.GetPaused() == s.record.GetPaused():
			return nil
		case !in.GetPaused():
			if err := s.publish(mark); err != nil {
				return err
			}
			return s.resume()
		}
		err := s.pause(ctx)
		if err == nil {
			err = s.publish(mark)
		}
		if err != nil {
			return errors.Join(err, s.resume())
		}
		return nil
	})
}

func (s *supervisor) Save(ctx context.Context, in *controlv1.SaveRequest) (*controlv1.SaveResponse, error) {
	return &controlv1.SaveResponse{}, s.whileAlive(ctx, func(ctx context.Context) (err error) {
		if !s.record.GetPaused() {
			defer func() { err = errors.Join(err, s.resume()) }()
			if err := s.pause(ctx); err != nil {
				return err
			}
		}
		return layer.Save(ctx, s.owner(), treeIn(in.GetDir()), s.changes(), treeIn(s.GetSnapshotDir()), treeIn(s.GetImageDir()))
	})
}

func (s *supervisor) Measure(ctx context.Context, _ *controlv1.MeasureRequest) (*controlv1.MeasureResponse, error) {
	reply := &controlv1.MeasureResponse{}
	return reply, s.whileAlive(ctx, func(ctx context.Context) error {
		processes, err := s.processes()
		if err != nil {
			return err
		}
		for _, p := range processes {
			reply.CpuSeconds += p.cpuSeconds
			reply.MemoryBytes += s.memory(p.pid)
		}
		reply.DiskBytes, err = layer.Size(ctx, s.owner(), s.changes())
		return err
	})
}

func (s *supervisor) Kill(context.Context, *controlv1.KillRequest) (*controlv1.KillResponse, error) {
	s.kill()
	<-s.gone
	return &controlv1.KillResponse{}, wire.ToRPCError(s.goneErr)
}

func (s *supervisor) owner() layer.Owner {
	return layer.Owner{UID: int(s.GetHostUid()), GID: int(s.GetHostGid())}
}

// treeIn returns the files of an image or a snapshot, or "" if there is none.
func treeIn(dir string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, control.TreeDir)
}

func (s *supervisor) changes() string { return filepath.Join(s.GetDir(), confine.ChangesDir) }
