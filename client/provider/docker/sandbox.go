package docker

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/poll"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	namePrefix = "abx-"
	// unstartedLimit is how long a container may lie unstarted before its creator is taken for dead.
	unstartedLimit = time.Minute
)

// sandbox is one of our containers.
//
// A name is all of a container that can be changed and that its workload cannot touch, so
// the name holds the deadline: abx-ID until the sandbox is ready, and then abx-ID-MILLISECONDS.
type sandbox struct {
	id, container string
	state         container.ContainerState
	record        string
	gateway       string // the name of its container, if it has one
	created       time.Time
	deadline      time.Time // zero until it is ready
}

func (s sandbox) ready() bool { return !s.deadline.IsZero() }

func (s sandbox) name() string {
	if !s.ready() {
		return namePrefix + s.id
	}
	return namePrefix + s.id + "-" + strconv.FormatInt(s.deadline.UnixMilli(), 10)
}

// deadlineIn returns the deadline in a container's name, or the zero time.
func deadlineIn(name string) time.Time {
	parts := strings.Split(name, "-")
	milliseconds, err := strconv.ParseInt(parts[len(parts)-1], 10, 64)
	if err != nil || len(parts) != 3 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds)
}

// sandboxOf goes by the name too, since whatever is run from a snapshot inherits labels.
func sandboxOf(c container.Summary) (sandbox, bool) {
	s := sandbox{id: c.Labels[containers.IDLabel], container: c.ID, state: c.State, record: c.Labels[containers.RecordLabel], created: time.Unix(c.Created, 0)}
	if name := c.Labels[containers.GatewayLabel]; strings.HasPrefix(name, gatewayPrefix+s.id+"-") {
		s.gateway = name
	}
	for _, name := range c.Names {
		s.deadline = deadlineIn(name)
		if strings.TrimPrefix(name, "/") == s.name() {
			return s, ids.Valid(s.id)
		}
	}
	return s, false
}

func (s sandbox) started() bool {
	return s.state == container.StateRunning || s.state == container.StatePaused
}

func (s sandbox) end() time.Time { return cmp.Or(s.deadline, s.created.Add(containers.StartTimeout)) }

func (s sandbox) ended() bool {
	switch {
	case s.started():
		return time.Now().After(s.end())
	case s.ready() || s.state == container.StateExited || s.state == container.StateDead || s.state == container.StateRemoving:
		return true
	}
	// Podman has more names for an unstarted container than Docker has.
	return time.Since(s.created) > unstartedLimit
}

func (s sandbox) info() (provider.Info, error) {
	record, err := containers.ParseRecord(s.record)
	state := provider.StateRunning
	if s.state == container.StatePaused {
		state = provider.StatePaused
	} else if !s.ready() {
		state = provider.StateCreating
	}
	return record.Info(s.id, state, s.end()), err
}

// sweep returns the live sandboxes, or those with an id, and removes the ones that have ended.
func (p *Provider) sweep(ctx context.Context, id string) ([]sandbox, error) {
	label := containers.IDLabel
	if id != "" {
		label += "=" + id
	}
	listed, err := p.engine.ContainerList(ctx, moby.ContainerListOptions{All: true, Filters: moby.Filters{}.Add("label", label)})
	if err != nil {
		return nil, p.explain(ctx, "list containers", err)
	}
	var live []sandbox
	for _, c := range listed.Items {
		switch s, ours := sandboxOf(c); {
		case isStrayGateway(c):
			_, _ = p.engine.ContainerRemove(ctx, c.ID, moby.ContainerRemoveOptions{}) // Podman refuses until its sandbox is gone
		case !ours:
		case s.ended():
			_ = p.removeSandbox(ctx, s) // the next sweep tries again
		default:
			live = append(live, s)
		}
	}
	return live, nil
}

func notFound(id string) error {
	return contract.ErrSandboxNotFound.Errorf("there is no sandbox %s:%s: it has ended, or is on another engine", Name, id)
}

// find returns a live sandbox. While a create is being retried there may be two
// containers, of which the ready one counts.
func (p *Provider) find(ctx context.Context, id string) (sandbox, error) {
	if !ids.Valid(id) {
		return sandbox{}, notFound(id)
	}
	live, err := p.sweep(ctx, id)
	if len(live) == 0 {
		return sandbox{}, cmp.Or(err, notFound(id))
	}
	for _, s := range live {
		if s.ready() {
			return s, nil
		}
	}
	return live[0], nil
}

func (p *Provider) removeSandbox(ctx context.Context, s sandbox) error {
	for _, name := range []string{s.container, s.gateway} {
		if name == "" {
			continue
		}
		if err := p.remove(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// remove returns when the container is gone, which the engine or another caller may be seeing to already.
func (p *Provider) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, containers.SweepTimeout)
	defer cancel()
	var last error
	err := poll.Until(ctx, func() (bool, error) {
		_, last = p.engine.ContainerRemove(ctx, name, moby.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		return last == nil || errdefs.IsNotFound(last) || moby.IsErrConnectionFailed(last), nil
	})
	if errdefs.IsNotFound(last) {
		return nil
	}
	return p.explain(context.Background(), "remove the container", cmp.Or(last, err))
}
