package supervisor

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/confine"
	"github.com/agent-sandbox-go/abx/server/internal/deadline"
	"github.com/agent-sandbox-go/abx/server/internal/egress"
	"github.com/agent-sandbox-go/abx/server/internal/launch"
)

// The server's inherited descriptors.
const (
	listenerFD = 3
	starterFD  = "4"
)

const (
	allowNamespaces = "Let this user create user namespaces. On Ubuntu 24.04 and later, give abx-server an AppArmor profile with " +
		"\"userns,\" or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere, check user.max_user_namespaces " +
		"and kernel.unprivileged_userns_clone; in a container, its seccomp profile and its masked /proc. " +
		"Or use the docker provider (ABX_PROVIDER=docker)."
)

// start returns once the server answers and the sandbox can be found.
func (s *supervisor) start() error {
	plan, err := s.plan()
	if err != nil {
		return err
	}
	inner := proto.CloneOf(s.GetLaunch())
	inner.Deadline, inner.ListenerFd = nil, listenerFD
	if inner.Env, err = s.setUpEgress(&plan); err != nil {
		return err
	}
	starter, err := s.confine(plan)
	if err != nil {
		return err
	}
	defer starter.Close()
	proxyListener, err := net.FileListener(s.sandbox.Proxy)
	if err != nil {
		return err
	}
	s.sandbox.Proxy.Close()
	go func() { _ = s.proxy.Serve(proxyListener) }()
	if err := s.awaitServer(starter, inner); err != nil {
		return err
	}
	s.end = deadline.New(s.GetLaunch().GetDeadline().AsTime())
	s.record = &controlv1.LocalRecord{
		Version: control.Version, Token: inner.GetToken(), CreatedAt: timestamppb.Now(),
		Deadline: s.GetLaunch().GetDeadline(), Labels: s.GetLabels(), Limits: s.GetLimits(),
	}
	return s.publish(func(*controlv1.LocalRecord) {})
}

func (s *supervisor) plan() (confine.Plan, error) {
	plan := confine.Plan{
		Dir: s.GetDir(), HostSystem: s.GetImageDir() == "", Hidden: s.GetHidden(),
		HostUID: int(s.GetHostUid()), HostGID: int(s.GetHostGid()),
		Hostname: s.GetId(), Account: s.GetAccount(), WorkDir: s.GetLaunch().GetWorkdir(), ProxyPort: proxyPort,
		Args: []string{"serve"},
		// The sandbox's own variables are for its commands. GODEBUG and the like must not steer the server.
		Env: []string{
			control.LaunchEnv + "=" + control.FromSocket + starterFD,
			"PATH=" + s.searchPath(), "HOME=/home/" + s.GetAccount(), "USER=" + s.GetAccount(), "LANG=C.UTF-8",
		},
	}
	for _, m := range s.GetMounts() {
		plan.Mounts = append(plan.Mounts, confine.Mount{Source: m.GetSource(), Target: m.GetTarget(), Writable: m.GetWritable()})
	}
	for _, dir := range []string{s.GetSnapshotDir(), s.GetImageDir()} {
		if dir == "" {
			continue
		}
		hold, err := lockDir(dir, unix.LOCK_SH)
		if err != nil {
			return plan, contract.ErrResourceNotFound.Errorf("the files to start from are gone: %w", err)
		}
		s.holds = append(s.holds, hold)
		plan.Layers = append(plan.Layers, treeIn(dir))
	}
	return plan, nil
}

func (s *supervisor) searchPath() string {
	path, set := s.GetLaunch().GetEnv()["PATH"]
	if !set {
		path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/go/bin:/home/" + s.GetAccount() + "/.local/bin"
	}
	return path + ":" + confine.BinDir
}

// setUpEgress makes the proxy, and returns the commands' environment.
func (s *supervisor) setUpEgress(plan *confine.Plan) (map[string]string, error) {
	rules, err := newRules(s.GetNetwork())
	if err != nil {
		return nil, err
	}
	secrets, err := egress.NewSecrets(s.GetSecrets())
	if err != nil {
		return nil, err
	}
	s.proxy = egress.New(egress.Host(), rules, secrets)
	env := proxyEnv()
	if secrets != nil {
		var trustEnv map[string]string
		plan.RuntimeFiles, trustEnv = trust(secrets.Certificate())
		maps.Copy(env, trustEnv)
	}
	maps.Copy(env, s.GetLaunch().GetEnv())
	for _, secret := range s.GetSecrets() {
		env[secret.GetName()] = egress.Placeholder(secret.GetName())
	}
	if _, set := env["PATH"]; set {
		env["PATH"] = s.searchPath()
	}
	return env, nil
}

func newRules(network *controlv1.Network) (*egress.Rules, error) {
	return egress.NewRules(network.GetOff(), network.GetAllow(), network.GetDeny())
}

// confine starts the sandbox, and returns the socket on which its server awaits orders.
func (s *supervisor) confine(plan confine.Plan) (*os.File, error) {
	files := confine.Files{Log: os.Stderr}
	defer func() {
		for _, file := range append(append(files.Inherited, files.Cgroups...), files.OOMEvents) {
			file.Close()
		}
	}()
	admit := func(int) error { return nil }
	if s.GetLimits() != nil {
		if err := s.limit(&files); err != nil {
			return nil, unenforceable(err)
		}
		admit = func(pid int) error { return unenforceable(s.group.AdmitServer(pid)) }
	}
	listener, err := s.listen(control.ServerSocket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	listenerFile, err := listener.File()
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	files.Inherited = []*os.File{listenerFile, os.NewFile(uintptr(pair[1]), "starter")}
	if s.sandbox, err = confine.Start(plan, files, admit); err != nil {
		return nil, explain(err)
	}
	go func() {
		_, _ = s.sandbox.Init.Wait()
		close(s.exited)
	}()
	return os.NewFile(uintptr(pair[0]), "starter"), nil
}

func (s *supervisor) limit(files *confine.Files) (err error) {
	limits := s.GetLimits()
	s.group, err = cgroup.Plan(s.alive, "abx-"+s.GetId(),
		cgroup.Limits{CPUs: limits.GetCpus(), MemoryBytes: limits.GetMemoryMib() << 20, Processes: limits.GetProcesses()})
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(s.GetDir(), cgroupsFile), []byte(strings.Join(s.group.Dirs(), "\n")), 0o600); err != nil {
		return err
	}
	if err := s.group.Make(); err != nil {
		return err
	}
	files.Cgroups, files.OOMEvents, err = s.group.Open()
	return err
}

func unenforceable(err error) error {
	if err == nil {
		return nil
	}
	return contract.ErrFeatureNotSupported.Errorf("the limits cannot be enforced on this machine: %w", err).
		Suggest("Limits need cgroup v2 and a systemd user session, or root. Leave them out, or use the docker provider.")
}

func explain(err error) error {
	if _, coded := errors.AsType[*contract.Error](err); coded {
		return err
	}
	kind := contract.ErrSandboxCreation
	if errors.Is(contract.AsError(err), contract.ErrDiskFull) && !errors.Is(err, confine.ErrRefused) {
		kind = contract.ErrDiskFull
	}
	failure := kind.Errorf("cannot build a local sandbox: %w", err)
	if errors.Is(err, confine.ErrRefused) {
		return failure.Suggest(allowNamespaces)
	}
	return failure
}

func (s *supervisor) awaitServer(starter *os.File, inner *controlv1.Launch) error {
	encoded, err := proto.Marshal(inner)
	if err != nil {
		return err
	}
	// If these fail the server has died, and its log says why.
	_, _ = starter.Write(encoded)
	_ = unix.Shutdown(int(starter.Fd()), unix.SHUT_WR)
	var outcome controlv1.Outcome
	if _ = launch.Read(starter, &outcome); outcome.GetReady() {
		return nil
	}
	if err := control.OutcomeError(&outcome); err != nil {
		return err
	}
	log, _ := os.ReadFile(filepath.Join(s.GetDir(), control.LogFile))
	return explain(fmt.Errorf("its server ended before it was ready: %.2000s", log))
}
