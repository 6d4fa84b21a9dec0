package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
)

// maxEndings is how many deleted Pods are remembered.
const maxEndings = 256

// EndReason says why a sandbox has ended, or returns "" if that is not known. Only the Pod
// knows, so the reason is lost once another process has deleted that.
func (p *Provider) EndReason(ctx context.Context, id string) (string, error) {
	if !ids.Valid(id) {
		return "", nil
	}
	s, err := p.api.pod(ctx, namePrefix+id)
	if apierrors.IsNotFound(err) || err == nil && s.DeletionTimestamp != nil {
		if reason, deletedHere := p.endings.recall(id); deletedHere || err != nil {
			return reason, nil
		}
	}
	if err != nil || !s.ours() {
		return "", p.explain(ctx, "get the Pod", err)
	}
	return s.endReason(), nil
}

func (s sandbox) endReason() string {
	var ended corev1.ContainerStateTerminated
	for _, status := range s.Status.ContainerStatuses {
		if status.Name == serverContainer && status.State.Terminated != nil {
			ended = *status.State.Terminated
		}
	}
	// A server exits with status 0 at its deadline. The kubelet may not have seen that yet.
	exitedAtDeadline := ended.ExitCode == 0 && ended.FinishedAt.After(s.deadline().Add(-containers.DeadlineSkew))
	overdue := ended.FinishedAt.IsZero() && time.Now().After(s.deadline())
	switch {
	case s.live():
		return ""
	case ended.Reason == "OOMKilled":
		return "it ran out of memory"
	case s.Status.Reason == "Evicted":
		return "its node evicted it: " + strings.TrimRight(s.Status.Message, ". ")
	case s.Status.Reason == "DeadlineExceeded":
		return "it reached its maximum lifetime"
	case s.ready() && (exitedAtDeadline || overdue):
		return "its lifetime ran out"
	case s.DeletionTimestamp != nil:
		return "its Pod was deleted"
	case ended.Reason != "":
		return fmt.Sprintf("its server exited with status %d", ended.ExitCode)
	}
	return ""
}

// endings keeps why the Pods that this process deleted had ended. Looking up an ended sandbox
// deletes its Pod, and the client asks for the reason only after that.
type endings struct {
	mu     sync.Mutex
	recent []ending // oldest first
}

type ending struct{ id, reason string }

func (e *endings) remember(s sandbox) {
	reason := s.endReason()
	if s.live() {
		reason = "it was killed"
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.recent = append(e.recent, ending{s.id(), reason})
	e.recent = e.recent[max(len(e.recent)-maxEndings, 0):]
}

func (e *endings) recall(id string) (reason string, known bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, each := range slices.Backward(e.recent) { // a retry key gives an id again
		if each.id == id {
			return each.reason, true
		}
	}
	return "", false
}
