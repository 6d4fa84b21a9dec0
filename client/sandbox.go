package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/fileurl"
	"github.com/agent-sandbox-go/abx/client/internal/interpreter"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract"
)

const closeGrace = 5 * time.Second

// Sandbox is a connection to a sandbox. It is safe for concurrent use.
type Sandbox struct {
	client   *Client
	provider provider.Provider
	handle   *provider.Handle
	// life ends with Close or Kill, and takes every call in progress with it.
	life context.Context
	end  context.CancelCauseFunc

	envd *envd.Client
	// server and interpreter use envd's link, unless the sandbox is hosted.
	server      *transport.Link
	interpreter *interpreter.Client
	rest        *serverclient.Client

	urlSigner func() (fileurl.Signer, error)

	release  sync.Once
	noBash   atomic.Bool
	forwards sync.Map // from a port to the URL that leads to it
	followed sync.Map // the set of *envd.Command that are being followed
}

func (c *Client) sandbox(p provider.Provider, handle *provider.Handle) (*Sandbox, error) {
	s := &Sandbox{client: c, provider: p, handle: handle}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.urlSigner = sync.OnceValues(s.newURLSigner)
	link := func(route provider.Route) *transport.Link {
		return transport.NewLink(s.life, route, handle.Token, c.settings, s.check)
	}
	if hosted := handle.Hosted; hosted != nil {
		port := func(number int) *transport.Link {
			l := link(hosted.Port(number))
			l.Admit = func(path string) error { return s.admit(number, path) }
			return l
		}
		s.server, s.interpreter = port(provider.ServerPort), interpreter.New(port(provider.InterpreterPort))
		s.envd = envd.New(port(provider.EnvdPort), hosted)
	} else {
		s.server = link(handle.Server)
		if handle.Info.Lifecycle != (Lifecycle{}) {
			s.server.DialForEachRequest()
		}
		s.interpreter, s.envd = interpreter.New(s.server), envd.New(s.server, nil)
	}
	var err error
	s.rest, err = serverclient.New(s.server.URL, serverclient.Options{Token: handle.Token, Transport: s.server, Timeout: serverclient.MaxTimeout})
	if err != nil {
		s.close(err)
		return nil, err
	}
	return s, nil
}

// gated is a provider whose sandboxes may be asked only for what it has declared, as a plugin's are.
type gated interface {
	Admit(port int, path string) error
}

// admit refuses a request before it is sent. path is "" for any use of a port of the workload's.
func (s *Sandbox) admit(port int, path string) error {
	if gate, ok := s.provider.(gated); ok {
		return gate.Admit(port, path)
	}
	return nil
}

// check asks the provider why the sandbox does not answer.
func (s *Sandbox) check(ctx context.Context) error {
	info, err := s.describe(ctx)
	switch {
	case errors.Is(err, contract.ErrSandboxNotFound):
		return withEndReason(ctx, s.provider, s.handle.Info.ID, err)
	case err == nil && info.State == provider.StatePaused && !info.Lifecycle.ResumeOnUse:
		return transport.ErrPaused
	}
	return nil
}

// withEndReason adds to the error for a missing sandbox why it has ended, if its provider knows.
func withEndReason(ctx context.Context, p provider.Provider, bareID string, err error) error {
	reporter, canTell := p.(provider.EndReporter)
	if !canTell || !errors.Is(err, contract.ErrSandboxNotFound) {
		return err
	}
	reason, _ := reporter.EndReason(ctx, bareID) // without one, err still says that the sandbox is gone
	if reason == "" {
		return err
	}
	return contract.ErrSandboxNotFound.Errorf("the sandbox %s has ended: %s", qualify(p, bareID), reason)
}

func (s *Sandbox) describe(ctx context.Context) (Info, error) {
	handle, err := s.provider.Connect(ctx, s.handle.Info.ID)
	if err != nil {
		return Info{}, err
	}
	if handle.Release != nil {
		handle.Release()
	}
	info := handle.Info
	info.ID = s.ID()
	return info, nil
}

// ID is the provider's name, a colon, and the id that the provider gave.
func (s *Sandbox) ID() string { return qualify(s.provider, s.handle.Info.ID) }

// String returns the id, which keeps the token out of logs.
func (s *Sandbox) String() string { return s.ID() }

// Info asks the provider how the sandbox stands now.
func (s *Sandbox) Info(ctx context.Context) (_ Info, err error) {
	ctx, observed := s.observe(ctx, "Info")
	defer observed.end(&err)
	info, err := s.describe(ctx)
	if meter, ok := s.provider.(provider.Meter); ok && err == nil {
		// Where the figures come from the sandbox's server, the rest must not depend on reaching that.
		switch usage, err := meter.Usage(ctx, s.handle.Info.ID); {
		case err == nil:
			info.Usage = &usage
		case !errors.Is(err, ErrFeatureNotSupported) && !errors.Is(err, contract.ErrConnection) && !errors.Is(err, contract.ErrAuthentication):
			return Info{}, err
		}
	}
	return info, err
}

// SetLifetime moves the deadline to this long from now, sooner or later than it was. It counts as
// a use of a sandbox that pauses at its deadline and resumes on use.
func (s *Sandbox) SetLifetime(ctx context.Context, lifetime time.Duration) (err error) {
	ctx, observed := s.observe(ctx, "SetLifetime")
	defer observed.end(&err)
	if lifetime <= 0 {
		return contract.ErrInvalidArgument.Errorf("the lifetime %v is not above zero", lifetime).Suggest("To end the sandbox now, kill it.")
	}
	err = s.provider.SetLifetime(ctx, s.handle.Info.ID, lifetime)
	if !errors.Is(err, contract.ErrConflict) || !s.handle.Info.Lifecycle.ResumeOnUse {
		return err
	}
	if err := s.Resume(ctx); err != nil {
		return err
	}
	return s.provider.SetLifetime(ctx, s.handle.Info.ID, lifetime)
}

// Kill ends the sandbox and everything in it, and closes s. It works even if
// ctx has ended, so it can be deferred, and it succeeds if the sandbox is gone already.
func (s *Sandbox) Kill(ctx context.Context) (err error) {
	ctx, observed := s.observe(ctx, "Kill")
	defer observed.end(&err)
	err = s.provider.Kill(context.WithoutCancel(ctx), s.handle.Info.ID)
	if err != nil && !errors.Is(err, contract.ErrSandboxNotFound) {
		return err
	}
	s.close(contract.ErrSandboxNotFound.Errorf("the sandbox %s was killed", s.ID()))
	return nil
}

// Close lets go of the sandbox, which lives on with its commands. Calls in
// progress fail, and [Connect] comes back to it.
func (s *Sandbox) Close() error {
	// The server would hold the commands up for a while, in case this is a cut.
	ctx, cancel := context.WithTimeout(s.life, closeGrace)
	defer cancel()
	var detaching sync.WaitGroup
	for command := range s.followed.Range {
		detaching.Go(func() { _ = command.(*envd.Command).Detach(ctx) })
	}
	detaching.Wait()
	s.close(contract.ErrCanceled.Errorf("the connection to %s was closed", s.ID()).Suggest("Connect to the sandbox again."))
	return nil
}

func (s *Sandbox) close(cause error) {
	s.end(cause)
	if s.handle.Release != nil {
		s.release.Do(s.handle.Release)
	}
}
