package e2bapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// discardTimeout is how long a failed create may spend on removing what it made.
const discardTimeout = 5 * time.Second

// creation is one create, over all its attempts.
//
// The protocol has no retry key. So a key goes into the sandbox's metadata, and when a reply
// is lost, the listing says whether the sandbox was made.
type creation struct {
	*Plane
	key string
	// shared says that the key is the caller's, so that other callers may use it too.
	shared bool
	calls  []Call
	made   Sandbox

	// lostAt is the last time at which a sandbox with this key may have been made without
	// our learning of it. It is zero if there is no such time.
	lostAt time.Time
}

// Create makes a sandbox, or returns the live one that has the spec's retry key.
func (p *Plane) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	c := &creation{Plane: p, key: cmp.Or(spec.RetryKey, rand.Text()), shared: spec.RetryKey != ""}
	if err := c.prepare(spec); err != nil {
		return nil, err
	}
	if c.shared {
		c.lostAt = time.Now() // an earlier caller may have used the key a moment ago
	}
	var handle *provider.Handle
	err := retry(ctx, true, func() (err error) {
		handle, err = c.try(ctx)
		return err
	})
	if err == nil && !handle.Hosted.Ours && spec.User+spec.Workdir != "" {
		err = contract.ErrFeatureNotSupported.Errorf("%s takes a sandbox's user and work directory from its template", p.ProviderName).
			Suggest("Set them in the template, or on each command.")
	}
	if err == nil {
		return handle, nil
	}
	// With the caller's own key, the sandbox may be in use by whoever gave that key before.
	if !c.shared {
		c.discard(ctx)
	}
	return nil, err
}

// prepare writes the request, once for each route that may take it.
func (c *creation) prepare(spec provider.Spec) error {
	body := NewSandbox{
		TemplateID: cmp.Or(spec.Snapshot, spec.Template, "base"),
		Timeout:    Seconds(cmp.Or(spec.Lifetime, provider.DefaultLifetime)),
		Metadata:   Visible(spec.Metadata),
		EnvVars:    map[string]string{},
		GPU:        spec.GPU,
		AutoPause:  spec.Lifecycle.PauseAtDeadline,
	}
	if spec.Lifecycle.KeepPaused != 0 {
		return contract.ErrFeatureNotSupported.Errorf("%s decides itself how long a paused sandbox is kept", c.ProviderName).Suggest("Leave it out.")
	}
	for _, mount := range spec.Volumes {
		if mount.ReadOnly {
			return contract.ErrFeatureNotSupported.Errorf("%s cannot mount a volume read-only", c.ProviderName)
		}
		body.VolumeMounts = append(body.VolumeMounts, VolumeMount{Name: mount.Name, Path: mount.Target})
	}
	if spec.Lifecycle.ResumeOnUse {
		body.AutoResume = &AutoResume{Enabled: true}
	}
	if len(body.Metadata) != len(spec.Metadata) {
		return contract.ErrInvalidArgument.Errorf("metadata keys that begin with %q are reserved", ReservedPrefix)
	}
	maps.Copy(body.EnvVars, spec.Env)
	for name, value := range map[string]string{RetryKeyMetadata: c.key, UserMetadata: spec.User, WorkdirMetadata: spec.Workdir} {
		if value != "" {
			body.Metadata[name] = value
		}
	}
	if rules := Rules(spec.Network); len(rules.DenyOut)+len(rules.Rules) > 0 {
		body.Network = rules
	} else {
		body.AllowInternetAccess = rules.AllowInternetAccess
	}

	call := Call{Method: http.MethodPost, Path: "/sandboxes", Body: body, Reply: &c.made, NotFound: contract.ErrTemplateNotFound, Slow: true}
	if spec.Snapshot != "" {
		call.NotFound = contract.ErrResourceNotFound
	}
	if c.Versioned {
		newer := call
		newer.Path = "/v2" + call.Path
		c.calls = append(c.calls, newer)
		// Unless it is asked to, E2B's older route makes a sandbox that demands no token.
		body.Secure = true
		call.Body = body
	}
	c.calls = append(c.calls, call)
	return nil
}

func (c *creation) try(ctx context.Context) (*provider.Handle, error) {
	if !c.lostAt.IsZero() {
		earlier, err := c.awaitEarlier(ctx)
		if earlier != nil || err != nil {
			return earlier, err
		}
	}
	header, err := c.firstServed(ctx, c.calls)
	if errors.Is(err, contract.ErrConnection) {
		c.lostAt = time.Now()
	}
	if err != nil {
		return nil, err
	}
	if !c.lostAt.IsZero() {
		// The cloud may have finished the lost create only while it worked on this one.
		// If the listing fails now, the sandbox that we have is still good.
		earlier, _ := c.findEarlier(ctx)
		if earlier != nil && c.givesWayTo(ctx, earlier.Info) {
			c.kill(ctx, c.made.SandboxID)
			return earlier, nil
		}
	}
	return c.Handle(c.made, header)
}

// givesWayTo reports whether the sandbox that we made is the one to go. Two callers with one
// key may each find the other's sandbox, and both must choose the same one: the older.
func (c *creation) givesWayTo(ctx context.Context, other provider.Info) bool {
	if !c.shared {
		return true
	}
	own, err := c.Connect(ctx, c.made.SandboxID)
	if err != nil {
		return false
	}
	return cmp.Or(other.CreatedAt.Compare(own.Info.CreatedAt), cmp.Compare(other.ID, own.Info.ID)) < 0
}

// awaitEarlier is findEarlier that does not believe an empty listing until the listing has caught up.
func (c *creation) awaitEarlier(ctx context.Context) (*provider.Handle, error) {
	caughtUp := c.lostAt.Add(c.ListingLag)
	conclusive := !time.Now().Before(caughtUp)
	earlier, err := c.findEarlier(ctx)
	if earlier != nil || err != nil || conclusive {
		return earlier, err
	}
	if err := sleep(ctx, time.Until(caughtUp)); err != nil {
		return nil, err
	}
	return c.findEarlier(ctx)
}

// findEarlier returns the oldest live sandbox that has the key and whose reply we did not get, or nil.
func (c *creation) findEarlier(ctx context.Context) (*provider.Handle, error) {
	var found []Sandbox
	filter := url.Values{"metadata": {EncodeMetadata(RetryKeyMetadata, c.key)}}
	for sandbox, err := range c.sandboxes(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if sandbox.Metadata[RetryKeyMetadata] == c.key && sandbox.SandboxID != c.made.SandboxID {
			found = append(found, sandbox)
		}
	}
	slices.SortFunc(found, func(a, b Sandbox) int {
		return cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.SandboxID, b.SandboxID))
	})
	for _, sandbox := range found {
		handle, err := c.Connect(ctx, sandbox.SandboxID)
		if errors.Is(err, contract.ErrSandboxNotFound) {
			continue // it has ended since it was listed
		}
		return handle, err
	}
	return nil, nil
}

// discard removes what a failed create may have made.
func (c *creation) discard(ctx context.Context) {
	if c.made.SandboxID != "" {
		c.kill(ctx, c.made.SandboxID)
	}
	if c.lostAt.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.ListingLag+discardTimeout)
	defer cancel()
	if earlier, _ := c.awaitEarlier(ctx); earlier != nil {
		c.kill(ctx, earlier.Info.ID)
	}
}

// kill removes a sandbox that nobody will be told of. If it cannot, the sandbox's deadline does.
func (c *creation) kill(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	_ = c.Kill(ctx, id)
}
