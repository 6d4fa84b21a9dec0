package supervisor

import (
	"context"
	"errors"
	"os"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// call runs the body of a call, unless the sandbox has ended. The body's context ends with
// the caller's, and with until. Calls run side by side.
func (s *supervisor) call(ctx, until context.Context, body func(context.Context) error) error {
	// The lock is refused once clean-up has asked for it.
	if !s.calls.TryRLock() {
		return wire.ToRPCError(s.ended())
	}
	defer s.calls.RUnlock()
	if s.alive.Err() != nil {
		return wire.ToRPCError(s.ended())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(until, cancel)
	defer stop()

	err := body(ctx)
	if err != nil && until.Err() != nil {
		err = s.ended()
	}
	return wire.ToRPCError(err)
}

func (s *supervisor) Describe(ctx context.Context, _ *controlv1.DescribeRequest) (*controlv1.DescribeResponse, error) {
	description := proto.CloneOf(s.description)
	if vm := description.GetMicrovm(); vm != nil {
		vm.Asleep = false // that was of this supervisor's start, and is not for a fork
	}
	err := s.call(ctx, s.alive, func(context.Context) error {
		description.Launch.Deadline = s.deadlineOfCopy()
		s.networkMu.Lock()
		defer s.networkMu.Unlock()
		description.Network = s.network
		return nil
	})
	return &controlv1.DescribeResponse{Description: description}, err
}

func (s *supervisor) MoveDeadline(ctx context.Context, in *controlv1.MoveDeadlineRequest) (*controlv1.MoveDeadlineResponse, error) {
	return &controlv1.MoveDeadlineResponse{}, s.call(ctx, s.alive, func(context.Context) error {
		if s.pausesAtDeadline() {
			s.pauseMu.Lock()
			defer s.pauseMu.Unlock()
			if s.record.get().GetPaused() {
				return contract.ErrConflict.Errorf("the sandbox is paused, and its lifetime begins again when it is resumed").Suggest("Resume it first.")
			}
		}
		// Two moves at once must leave the record and the timer at the same moment.
		s.deadlineMu.Lock()
		defer s.deadlineMu.Unlock()
		err := s.record.update(func(r *controlv1.LocalRecord) { r.Deadline = in.GetDeadline() })
		if err != nil {
			return err
		}
		if !s.deadline.Move(in.GetDeadline().AsTime()) && !s.pausesAtDeadline() {
			return s.ended()
		}
		return nil
	})
}

func (s *supervisor) SetNetwork(ctx context.Context, in *controlv1.SetNetworkRequest) (*controlv1.SetNetworkResponse, error) {
	return &controlv1.SetNetworkResponse{}, s.call(ctx, s.alive, func(context.Context) error {
		rules, err := newRules(in.GetNetwork())
		if err != nil {
			return err
		}
		if len(in.GetNetwork().GetRequestRules()) > 0 && !s.hasAuthority {
			return contract.ErrConflict.Errorf("only a sandbox that was created with a request rule or a secret can be given request rules").
				Suggest("Create it with a rule for any host. The rule need set no header.")
		}
		s.networkMu.Lock()
		defer s.networkMu.Unlock()
		if !slices.Equal(in.GetNetwork().GetHostPorts(), s.network.GetHostPorts()) {
			if err := s.machine.SetHostPorts(rules.HostPorts()); err != nil {
				return err
			}
		}
		s.network = in.GetNetwork()
		s.egress.SetRules(rules)
		if s.isAsleep() {
			return s.storeDescription()
		}
		return nil
	})
}

func (s *supervisor) SetPaused(ctx context.Context, in *controlv1.SetPausedRequest) (*controlv1.SetPausedResponse, error) {
	return &controlv1.SetPausedResponse{}, s.call(ctx, s.alive, func(ctx context.Context) error {
		s.pauseMu.Lock()
		defer s.pauseMu.Unlock()
		switch record := s.record.get(); {
		case !in.GetPaused() && !record.GetPaused() && s.pausesAtDeadline() && isOverdue(record):
			return s.recordPaused(false) // or the timer would pause it just after this resume
		case in.GetPaused() == record.GetPaused():
			return nil
		case in.GetPaused():
			return s.pause(ctx)
		default:
			return s.resume()
		}
	})
}

func (s *supervisor) pause(ctx context.Context) error {
	if err := s.stillness.hold(ctx); err != nil {
		return err
	}
	err := s.putToSleep(ctx)
	if err == nil {
		err = s.recordPaused(true)
	}
	if err != nil {
		_ = os.Remove(s.asleepPath()) // it is missing unless only the record has failed
		return errors.Join(err, s.runOn())
	}
	return nil
}

// runOn undoes a pause. If that fails the machine may still stand still, so it is marked paused, for
// another resume to try. That must work on a full disk, where a pause would not.
func (s *supervisor) runOn() error {
	err := s.stillness.release()
	if err == nil {
		return nil
	}
	if holdErr := s.stillness.hold(s.alive); holdErr != nil {
		return errors.Join(err, holdErr)
	}
	return errors.Join(err, s.recordPaused(true))
}

func (s *supervisor) resume() error {
	if err := s.recordPaused(false); err != nil {
		return err
	}
	if err := s.runOn(); err != nil {
		return err
	}
	return s.noteAwake()
}

func (s *supervisor) Save(ctx context.Context, in *controlv1.SaveRequest) (*controlv1.SaveResponse, error) {
	return &controlv1.SaveResponse{}, s.call(ctx, s.wanted, func(ctx context.Context) error {
		if err := s.stillness.hold(ctx); err != nil {
			if s.alive.Err() != nil {
				return s.ended()
			}
			return err
		}
		saveErr := s.machine.Save(ctx, in.GetDir())
		resumeErr := s.stillness.release()
		if s.alive.Err() != nil {
			return saveErr // there was nothing left to resume
		}
		return errors.Join(saveErr, resumeErr)
	})
}

func (s *supervisor) Measure(ctx context.Context, _ *controlv1.MeasureRequest) (*controlv1.MeasureResponse, error) {
	var usage *controlv1.MeasureResponse
	err := s.call(ctx, s.alive, func(ctx context.Context) (err error) {
		usage, err = s.machine.Usage(ctx)
		return err
	})
	return usage, err
}

func (s *supervisor) Kill(context.Context, *controlv1.KillRequest) (*controlv1.KillResponse, error) {
	s.kill()
	<-s.gone
	return &controlv1.KillResponse{}, wire.ToRPCError(s.goneErr)
}
