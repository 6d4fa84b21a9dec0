package supervisor

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/deadline"
)

// A sandbox that pauses at its deadline has one deadline all the same. While it runs that is
// when it is paused, and while it is paused that is when it ends.

func (s *supervisor) pausesAtDeadline() bool {
	return s.description.GetLifecycle().GetPauseAtDeadline()
}

// keepDeadline returns why the sandbox is to end, or "" if it has ended otherwise.
func (s *supervisor) keepDeadline() string {
	for {
		select {
		case <-s.deadline.Passed():
		case <-s.alive.Done():
			return ""
		}
		if !s.pausesAtDeadline() {
			return endedByDeadline
		}
		var reason string
		if err := s.call(s.alive, s.alive, func(ctx context.Context) error {
			reason = s.reachDeadline(ctx)
			return nil
		}); err != nil || s.alive.Err() != nil {
			return ""
		}
		if reason != "" {
			return reason
		}
	}
}

// reachDeadline pauses a running sandbox and sets the next deadline, or says why it is to end.
func (s *supervisor) reachDeadline(ctx context.Context) (reason string) {
	s.pauseMu.Lock()
	defer s.pauseMu.Unlock()
	switch record := s.record.get(); {
	case !isOverdue(record): // a call has moved the deadline at the last moment
	case record.GetPaused():
		return endedByDeadline
	default:
		if err := s.pauseAtDeadline(ctx); err != nil {
			return endedByDeadline + ", and could not be paused: " + contract.AsError(err).Message
		}
	}
	s.deadlineMu.Lock()
	defer s.deadlineMu.Unlock()
	s.deadline = deadline.New(s.record.get().GetDeadline().AsTime())
	return ""
}

// pauseAtDeadline is pause with nobody to tell of a failure. So a machine that cannot be written
// to disk stays paused in memory, where it can still be resumed.
func (s *supervisor) pauseAtDeadline(ctx context.Context) error {
	if err := s.stillness.hold(ctx); err != nil {
		return err
	}
	if err := s.putToSleep(ctx); err != nil {
		s.events.Add(controlv1.EventKind_EVENT_KIND_LIMIT, "the machine is paused in memory, since it could not be written to disk: "+contract.AsError(err).Message)
	} else if s.description.GetLifecycle().GetDropMemory() {
		if err := s.dropMemory(); err != nil {
			s.events.Add(controlv1.EventKind_EVENT_KIND_LIMIT, "the machine's memory could not be dropped: "+contract.AsError(err).Message)
		}
	}
	return s.recordPaused(true)
}

func isOverdue(record *controlv1.LocalRecord) bool {
	return !time.Now().Before(record.GetDeadline().AsTime())
}

// recordPaused needs pauseMu. If the sandbox pauses at its deadline, it also moves that.
func (s *supervisor) recordPaused(paused bool) error {
	if !s.pausesAtDeadline() {
		return s.record.update(func(r *controlv1.LocalRecord) { r.Paused = paused })
	}
	next := s.deadlineFor(paused)
	s.deadlineMu.Lock()
	defer s.deadlineMu.Unlock()
	if err := s.record.update(func(r *controlv1.LocalRecord) { r.Paused, r.Deadline = paused, next }); err != nil {
		return err
	}
	s.deadline.Move(next.AsTime()) // if it is too late for that, reachDeadline reads the record
	return nil
}

func (s *supervisor) deadlineFor(paused bool) *timestamppb.Timestamp {
	span := s.description.GetLifecycle().GetLifetime()
	if paused {
		span = s.description.GetLifecycle().GetKeepPaused()
	}
	return timestamppb.New(time.Now().Add(span.AsDuration()))
}

// deadlineOfCopy is the deadline that a fork takes over. A fork runs, even if this sandbox is paused.
func (s *supervisor) deadlineOfCopy() *timestamppb.Timestamp {
	record := s.record.get()
	if s.pausesAtDeadline() && (record.GetPaused() || isOverdue(record)) {
		return s.deadlineFor(false)
	}
	return record.GetDeadline()
}
