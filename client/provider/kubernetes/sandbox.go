package kubernetes

import (
	"context"
	"iter"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	namePrefix = "abx-"

	pageSize = "250"
	// endedPods selects those whose server has exited, so that a create need not read the others.
	endedPods = "status.phase!=Pending,status.phase!=Running"
)

// sandbox is one of our Pods.
type sandbox struct{ *corev1.Pod }

func (s sandbox) id() string { return strings.TrimPrefix(s.Name, namePrefix) }

func (s sandbox) ours() bool { return ids.Valid(s.id()) && s.Labels[containers.IDLabel] == s.id() }

func (s sandbox) ready() bool { return s.Annotations[containers.DeadlineAnnotation] != "" }

func (s sandbox) deadline() time.Time {
	for _, key := range []string{containers.DeadlineAnnotation, containers.StartByAnnotation} {
		if at, err := time.Parse(time.RFC3339Nano, s.Annotations[key]); err == nil {
			return at
		}
	}
	return s.ceiling()
}

// ceiling is when the kubelet ends the Pod, whatever its deadline.
func (s sandbox) ceiling() time.Time {
	start, maximum := s.CreationTimestamp.Time, defaultMaxLifetime
	if s.Status.StartTime != nil {
		start = s.Status.StartTime.Time
	}
	if seconds := s.Spec.ActiveDeadlineSeconds; seconds != nil {
		maximum = time.Duration(*seconds) * time.Second
	}
	return start.Add(maximum)
}

func (s sandbox) exited() bool {
	return s.Status.Phase == corev1.PodSucceeded || s.Status.Phase == corev1.PodFailed
}

func (s sandbox) live() bool {
	return s.DeletionTimestamp == nil && !s.exited() && time.Now().Before(s.deadline())
}

// litter spares a Pod that has just failed to start, whose creator wants to read why.
func (s sandbox) litter() bool {
	return !s.live() && s.DeletionTimestamp == nil && (s.ready() || time.Now().After(s.deadline()))
}

func (s sandbox) info() (provider.Info, error) {
	record, err := containers.ParseRecord(s.Annotations[containers.RecordLabel])
	state := provider.StateCreating
	if s.ready() {
		state = provider.StateRunning
	}
	return record.Info(s.id(), state, s.deadline()), err
}

func (p *Provider) notFound(id string) error {
	return contract.ErrSandboxNotFound.Errorf("there is no sandbox %s:%s: it has ended, or is not in the namespace %s", Name, id, p.api.namespace)
}

// find returns a live sandbox.
func (p *Provider) find(ctx context.Context, id string) (sandbox, error) {
	if !ids.Valid(id) {
		return sandbox{}, p.notFound(id)
	}
	s, err := p.api.pod(ctx, namePrefix+id)
	switch {
	case err != nil:
		return s, p.explainFor(ctx, id, "get the Pod", err)
	case s.ours() && s.live():
		return s, nil
	case s.ours() && s.litter():
		_ = p.delete(ctx, s) // the next sweep tries again
	}
	return s, p.notFound(id)
}

// sweep yields the live sandboxes among the Pods that fields selects, and deletes those that have ended.
func (p *Provider) sweep(ctx context.Context, fields string) iter.Seq2[sandbox, error] {
	return func(yield func(sandbox, error) bool) {
		for next, more := "", true; more; more = next != "" {
			var page corev1.PodList
			err := p.api.on(p.api.Get(), corev1.ResourcePods).Param("labelSelector", containers.IDLabel).Param("fieldSelector", fields).
				Param("limit", pageSize).Param("continue", next).Do(ctx).Into(&page)
			if err != nil {
				yield(sandbox{}, p.explain(ctx, "list Pods", err))
				return
			}
			for i := range page.Items {
				switch s := (sandbox{&page.Items[i]}); {
				case !s.ours():
				case s.litter():
					_ = p.delete(ctx, s) // the next sweep tries again
				case s.live() && !yield(s, nil):
					return
				}
			}
			next = page.Continue
		}
	}
}

// delete starts the deletion of this very Pod, and not of a later one with its name.
func (p *Provider) delete(ctx context.Context, s sandbox) error {
	p.endings.remember(s)
	options := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(s.UID))}
	return p.api.on(p.api.Delete(), corev1.ResourcePods).Name(s.Name).Body(options).Do(ctx).Error()
}

// remove returns when the Pod's processes have ended.
func (p *Provider) remove(ctx context.Context, s sandbox) error {
	ctx, cancel := context.WithTimeoutCause(ctx, containers.SweepTimeout,
		contract.ErrProvider.Errorf("the Pod %s has not ended after %v", s.Name, containers.SweepTimeout).Suggest("See whether its node is up."))
	defer cancel()
	err := p.delete(ctx, s)
	if err == nil {
		err = p.api.follow(ctx, s, func(now sandbox) (bool, error) { return now.exited(), nil })
	}
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return p.explain(ctx, "delete the Pod", err)
}
