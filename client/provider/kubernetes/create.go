package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/poll"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
)

// Create starts a sandbox and returns once it is ready. Its lifetime counts from then.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	from, err := p.fromSnapshot(ctx, &spec)
	if err != nil {
		return nil, err
	}
	if spec, err = p.complete(spec); err != nil {
		return nil, err
	}
	data, err := p.secretData(spec)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.startTimeout(),
		contract.ErrSandboxCreation.Errorf("the sandbox was not ready after %v", p.startTimeout()).Suggest("See `kubectl get events` for the cause."))
	defer cancel()
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	sweeping.Go(func() {
		for _, err := range p.sweep(ctx, endedPods) {
			if err != nil {
				return // the next sweep tries again
			}
		}
	})

	s, made, err := p.claim(ctx, p.pod(ids.New(spec.RetryKey), spec, from))
	if err != nil {
		return nil, err
	}
	if s.ready() {
		return p.handle(ctx, s)
	}
	// An earlier create with the same key may have died at any step, so each can be repeated.
	handle, err := p.start(ctx, s, spec, data, from)
	if err != nil && (made || ctx.Err() == nil) {
		_ = p.remove(context.WithoutCancel(ctx), s) // or a sweep does
	}
	return handle, err
}

// claim makes the Pod, or returns the live one that has its name.
func (p *Provider) claim(ctx context.Context, pod *corev1.Pod) (s sandbox, made bool, err error) {
	err = poll.Until(ctx, func() (bool, error) {
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		// The cluster finishes a request whose caller has left, and we would not learn what it made.
		uncancelled, stop := context.WithTimeout(context.WithoutCancel(ctx), containers.SweepTimeout)
		defer stop()
		s = sandbox{&corev1.Pod{}}
		err := p.api.on(p.api.Post(), corev1.ResourcePods).Body(pod).Do(uncancelled).Into(s.Pod)
		// A quota is checked before the name, and the Pod that we want may be what fills it.
		if made = err == nil; made || !apierrors.IsAlreadyExists(err) && !apierrors.IsForbidden(err) {
			return true, err
		}
		var getErr error
		switch s, getErr = p.api.pod(ctx, pod.Name); {
		case apierrors.IsNotFound(getErr) && apierrors.IsAlreadyExists(err):
			return false, nil
		case getErr != nil || !s.ours():
			return true, err
		case !s.live() && s.DeletionTimestamp == nil:
			_ = p.delete(ctx, s) // or the next round does
		}
		return s.live(), nil
	})
	return s, made, p.explain(ctx, "create a Pod", err)
}

func (p *Provider) start(ctx context.Context, s sandbox, spec provider.Spec, data map[string][]byte, from *snapshot) (*provider.Handle, error) {
	err := p.api.on(p.api.Post(), corev1.ResourceSecrets).Body(s.secret(data)).Do(ctx).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, p.explain(ctx, "create a Secret", err)
	}
	// The Pod is followed until the server answers, which may be long after it began to run.
	ctx, fail := context.WithCancelCause(ctx)
	running := make(chan sandbox, 1)
	var following sync.WaitGroup
	defer following.Wait()
	defer fail(nil)
	following.Go(func() { fail(p.oversee(ctx, s, spec.Progress, running)) })
	select {
	case s = <-running:
	case <-ctx.Done():
		return nil, contract.AsError(context.Cause(ctx))
	}
	if from != nil {
		if err := p.restore(ctx, s, from); err != nil {
			return nil, err
		}
	}
	handle, err := p.finish(ctx, s, spec.Lifetime)
	if errors.Is(err, contract.ErrSandboxNotFound) {
		<-ctx.Done() // oversee knows why
	}
	if err != nil {
		return nil, p.explain(ctx, "start the server", err)
	}
	return handle, nil
}

// finish waits until the server of a running Pod is ready, and begins the lifetime.
func (p *Provider) finish(ctx context.Context, s sandbox, lifetime time.Duration) (*provider.Handle, error) {
	handle, err := p.handle(ctx, s)
	if err != nil {
		return nil, err
	}
	if err := p.findWay(ctx, s); err != nil {
		return nil, err
	}
	if err := controlOf(handle).Await(ctx); err != nil {
		return nil, err
	}
	return handle, p.setLifetime(ctx, s, handle, min(lifetime, time.Until(s.ceiling())))
}

// oversee sends the Pod once it runs, and returns only with the reason why it cannot start.
func (p *Provider) oversee(ctx context.Context, s sandbox, progress func(provider.Progress), running chan<- sandbox) error {
	began := time.Now()
	err := p.api.follow(ctx, s, func(now sandbox) (bool, error) {
		if progress != nil {
			progress(provider.Progress{Step: now.step()})
		}
		if now.Status.Phase == corev1.PodRunning && running != nil {
			running <- now
			running = nil
		}
		if reason := now.unschedulable(); reason != "" && time.Since(began) >= p.options.ScheduleTimeout {
			return false, contract.ErrQuotaExceeded.Errorf("no node can take the sandbox: %s", reason).
				Suggest("Ask for less, check the node selector, or set " + Name + ".schedule_timeout to wait for room.")
		}
		if now.ready() && !now.live() {
			return false, p.notFound(now.id())
		}
		return false, now.startError()
	})
	if apierrors.IsNotFound(err) {
		return contract.ErrSandboxCreation.Errorf("the Pod %s was deleted before it was ready", s.Name).Suggest("See `kubectl get events` for the cause.")
	}
	return p.explain(ctx, "watch the Pod", err)
}

func (s sandbox) step() string {
	switch {
	case s.Spec.NodeName == "":
		return "waiting for a node"
	case s.Status.Phase == corev1.PodPending:
		return "pulling images and starting the Pod"
	}
	return "waiting for the server"
}

func (s sandbox) unschedulable() string {
	for _, condition := range s.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return condition.Message
		}
	}
	return ""
}

// startError returns nil while the Pod may still come up.
func (s sandbox) startError() error {
	for _, status := range slices.Concat(s.Status.InitContainerStatuses, s.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			if err := waitError(status, waiting); err != nil {
				return err
			}
		}
		if ended := status.State.Terminated; ended != nil && s.DeletionTimestamp == nil && (ended.ExitCode != 0 || status.Name == serverContainer) {
			var log containers.LogTail
			_, _ = log.Write([]byte(cmp.Or(ended.Message, ended.Reason)))
			return log.StartError()
		}
	}
	if s.exited() && s.DeletionTimestamp == nil {
		return contract.ErrSandboxCreation.Errorf("the node refused the Pod: %s: %s", s.Status.Reason, s.Status.Message).Suggest("Try again, or ask for less.")
	}
	return nil
}

func waitError(status corev1.ContainerStatus, waiting *corev1.ContainerStateWaiting) error {
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable":
		if status.Name == initContainer {
			return contract.ErrConfig.Errorf("the init image %s cannot be pulled: %s", status.Image, waiting.Message).
				Suggest("Push it with `abx provider setup --init-image`, and name a private registry's Secret in " + Name + ".pull_secrets.")
		}
		return contract.ErrTemplateNotFound.Errorf("the image %s cannot be pulled: %s", status.Image, waiting.Message).
			Suggest("Check its name, and name a private registry's Secret in " + Name + ".pull_secrets.")
	case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
		return contract.ErrSandboxCreation.Errorf("the container %s cannot start: %s", status.Name, waiting.Message)
	}
	return nil
}
