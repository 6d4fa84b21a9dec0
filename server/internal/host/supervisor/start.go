package supervisor

import (
	"context"
	"maps"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/deadline"
	"github.com/agent-sandbox-go/abx/server/internal/host/egress"
	"github.com/agent-sandbox-go/abx/server/internal/host/events"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
)

// start returns once the server answers and the sandbox can be found. It also returns the
// HTTP server of the supervisor's own calls.
func (s *supervisor) start() (*http.Server, error) {
	s.events = events.In(s.description.GetDir())
	if err := s.holdLayers(); err != nil {
		return nil, err
	}
	earlier, err := s.takeOver()
	if err != nil {
		return nil, err
	}
	config, err := s.configure()
	if err != nil {
		return nil, err
	}
	if config.Listener, err = s.listen(control.ServerSocket); err != nil {
		return nil, err
	}
	defer config.Listener.Close()

	launch := s.description.GetLaunch()
	record := &controlv1.LocalRecord{
		Version: control.Version, Token: launch.GetToken(), Deadline: launch.GetDeadline(),
		Labels: s.description.GetLabels(), Limits: s.description.GetLimits(), Lifecycle: s.description.GetLifecycle(),
	}
	config.Warn = func(warning string) { record.Warnings = append(record.Warnings, warning) }
	if earlier == nil {
		s.events.Add(controlv1.EventKind_EVENT_KIND_CREATED, "the sandbox was created")
	}
	s.journal = s.newJournal()
	s.journal.paused.Store(earlier != nil)
	// Codecs are built at their first use, which can happen while the machine starts.
	go func() {
		proto.Size(&controlv1.LocalRecord{})
		proto.Size(&controlv1.Outcome{})
	}()
	began := time.Now()
	if s.machine, err = s.driver.Start(s.alive, config); err != nil {
		return nil, machine.StartError(err)
	}
	go s.journal.Run(s.alive)
	s.stillness = &stillness{machine: s.journal.flushingBeforePause(s.machine)}
	if s.description.GetMicrovm() != nil && s.description.GetSnapshotDir() == "" && earlier == nil {
		// A first boot takes many seconds, which are not the sandbox's to pay.
		record.Deadline = timestamppb.New(launch.GetDeadline().AsTime().Add(time.Since(began)))
	}
	s.deadline = deadline.New(record.GetDeadline().AsTime())

	listener, err := s.listen(control.SupervisorSocket)
	if err != nil {
		return nil, err
	}
	record.CreatedAt = timestamppb.Now()
	if earlier != nil {
		record, s.stillness.holders = earlier, 1
	}
	_, isDurable := s.machine.(machine.Sleeper)
	if s.record, err = createRecord(s.description.GetDir(), record, isDurable); err != nil {
		listener.Close()
		return nil, err
	}
	return s.serve(listener), nil
}

func (s *supervisor) holdLayers() error {
	dirs := []string{s.description.GetSnapshotDir(), s.description.GetImageDir()}
	for _, mount := range s.description.GetMounts() {
		dirs = append(dirs, mount.GetVolumeDir())
	}
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		hold, err := lockDir(dir, unix.LOCK_SH)
		if err != nil {
			return contract.ErrResourceNotFound.Errorf("the files to start from are gone: %w", err)
		}
		s.holds = append(s.holds, hold)
	}
	return nil
}

// configure sets up egress, and says what the machine is to start from.
func (s *supervisor) configure() (machine.Config, error) {
	s.network = s.description.GetNetwork()
	rules, err := newRules(s.network)
	if err != nil {
		return machine.Config{}, err
	}
	secrets, err := egress.NewSecrets(s.description.GetSecrets())
	if err == nil && secrets == nil && len(s.network.GetRequestRules()) > 0 {
		secrets, err = egress.NoSecrets()
	}
	if err != nil {
		return machine.Config{}, err
	}
	s.hasAuthority = secrets != nil
	world := egress.Host()
	world.Refused = func(what string) { s.events.Add(controlv1.EventKind_EVENT_KIND_REFUSED, what) }
	// A supervisor starts with one processor, which is enough until there are bytes to relay.
	dial, widen := world.Dial, sync.OnceFunc(func() { runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2)) })
	world.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		widen()
		return dial(ctx, address)
	}
	if s.description.GetMicrovm() != nil {
		widen() // every call to its server passes through here
	}
	s.egress = egress.New(world, rules, secrets)

	config := machine.Config{
		Description: s.description, Launch: proto.CloneOf(s.description.GetLaunch()),
		Egress: s.egress, HostPorts: rules.HostPorts(), Log: os.Stderr,
	}
	config.HitLimit = func(what string) { s.events.Add(controlv1.EventKind_EVENT_KIND_LIMIT, what) }
	config.Launch.Deadline = nil // the supervisor keeps it
	env := egress.ProxyEnv(s.description.GetId())
	config.RuntimeFiles = func() map[string][]byte { return nil }
	if secrets != nil {
		config.RuntimeFiles = func() map[string][]byte { return egress.TrustFiles(secrets.Certificate(), egress.HostRoots()) }
		maps.Copy(env, egress.TrustEnv())
	}
	maps.Copy(env, config.Launch.GetEnv())
	for _, secret := range s.description.GetSecrets() {
		env[secret.GetName()] = egress.Placeholder(secret.GetName())
	}
	config.Launch.Env = env
	return config, nil
}

func newRules(network *controlv1.Network) (*egress.Rules, error) {
	rules, err := egress.NewRules(network.GetOff(), network.GetAllow(), network.GetDeny(), network.GetHostPorts()...)
	if err != nil {
		return nil, err
	}
	return rules, rules.AddRequestRules(network.GetRequestRules())
}
