package providertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

const (
	noShellPolicy = `{"version": 1, "endpoints": {"shell*": {"enabled": false}, "process_start": {"enabled": false}}}`
	// elsewhere is reserved for documentation. It is named in rules, and never dialled.
	elsewhere = "192.0.2.1"
)

// featureChecks has one check for each feature: that it works, or else that it is refused.
func (s *suite) featureChecks() (checks []namedCheck) {
	checks = append(checks, namedCheck{"Changes", s.changes})
	creating := func(spec client.Spec) func(*testing.T) error {
		return func(t *testing.T) error {
			// Past the client, which would refuse for the provider.
			handle, err := s.provider.Create(t.Context(), s.complete(t, spec))
			if err == nil {
				check(t, s.provider.Kill(t.Context(), handle.Info.ID))
			}
			return err
		}
	}
	for _, f := range []struct {
		feature provider.Feature
		works   func(*testing.T)
		ask     func(*testing.T) error
	}{
		{provider.FeatureSnapshot, s.snapshot, creating(client.Spec{Snapshot: "0123456789abcdef"})},
		{provider.FeatureImage, s.image, creating(client.Spec{Image: "localhost/none:1"})},
		{provider.FeaturePolicy, s.policy, creating(client.Spec{Policy: []byte(noShellPolicy)})},
		{provider.FeatureLimits, s.limits, creating(client.Spec{Resources: client.Resources{MemoryMiB: 128}})},
		{provider.FeatureGPU, nil, creating(client.Spec{GPU: "1"})},
		{provider.FeatureMounts, s.mounts, creating(client.Spec{Mounts: []client.Mount{{Source: ".", Target: "/mnt/in"}}})},
		{provider.FeatureVolumes, s.volumes, creating(client.Spec{Volumes: []client.VolumeMount{{Name: "none", Target: "/mnt/in"}}})},
		{provider.FeatureNoNetwork, s.noNetwork, creating(client.Spec{Network: client.Network{Off: true}})},
		{provider.FeatureEgress, s.egress, creating(client.Spec{Network: client.Network{Allow: []string{elsewhere}}})},
		{provider.FeatureSecrets, s.secrets, creating(client.Spec{Secrets: []client.Secret{{Name: "KEY", Value: "v", Hosts: []string{elsewhere}}}})},
		{provider.FeatureRequestRules, s.requestRules, creating(client.Spec{Network: client.Network{RequestRules: []client.RequestRule{{Host: elsewhere}}}})},
		{provider.FeatureHostPorts, s.hostPorts, creating(client.Spec{Network: client.Network{HostPorts: []int{1}}})},
		{provider.FeatureAccounts, s.accounts, creating(client.Spec{Accounts: true})},
		{provider.FeatureNested, s.nested, creating(client.Spec{Nested: true})},
		{provider.FeaturePause, s.pause, func(t *testing.T) error { return s.shared.Pause(t.Context()) }},
		{provider.FeatureLifecycle, s.restsBetweenUses, creating(client.Spec{Lifecycle: client.Lifecycle{PauseAtDeadline: true}})},
	} {
		if s.has(f.feature) {
			if f.works != nil { // the suite cannot count on hardware
				checks = append(checks, namedCheck{string(f.feature), f.works})
			}
			continue
		}
		checks = append(checks, namedCheck{string(f.feature) + "-refused", func(t *testing.T) {
			expectError(t, "a feature that is not claimed", f.ask(t), client.ErrFeatureNotSupported)
			expect(t, "sandboxes listed", len(s.listed(t)), 0)
		}})
	}
	return append(checks, namedCheck{"fork", s.fork})
}

func (s *suite) has(feature provider.Feature) bool {
	return slices.Contains(s.provider.Features(), feature)
}

func (s *suite) image(t *testing.T) {
	if s.Image == "" {
		t.Skip("Options.Image is not set")
	}
	info, err := s.shared.Info(t.Context())
	check(t, err)
	expect(t, "the image", info.Image, s.Image)
	_, err = s.try(t, client.Spec{Image: "Not An Image"})
	if _, coded := errors.AsType[*client.Error](err); !coded {
		t.Errorf("a malformed image name: got %v, want a coded error", err)
	}
	expect(t, "sandboxes listed", len(s.listed(t)), 0)
}

func (s *suite) policy(t *testing.T) {
	sb := s.create(t, client.Spec{Policy: []byte(noShellPolicy)})
	expectError(t, "a command that the policy turns off", sb.Command(t.Context(), "true").Run(), client.ErrEndpointDisabled)
	check(t, sb.Files().Write(t.Context(), "allowed", strings.NewReader("")))
}

func (s *suite) limits(t *testing.T) {
	sb, err := s.try(t, client.Spec{Resources: client.Resources{CPUs: 1, MemoryMiB: 128}})
	if errors.Is(err, client.ErrFeatureNotSupported) {
		t.Skipf("refused here, as it must be if it cannot be enforced: %v", err)
	}
	check(t, err)
	info, err := sb.Info(t.Context())
	check(t, err)
	expect(t, "CPUs", info.Resources.CPUs, 1)
	expect(t, "MiB of memory", info.Resources.MemoryMiB, 128)
	const fill = "dd if=/dev/zero of=/dev/null count=1 bs=%d"
	expect(t, "a process within the limit lives", succeeds(t, sb, fmt.Sprintf(fill, 16<<20)), true)
	// Some kernels are told to end all of a container's processes together.
	result, err := sb.Shell(t.Context(), fmt.Sprintf(fill, 512<<20))
	if err == nil && result.ExitCode == 0 {
		t.Error("a process past the limit lives")
	}
}

func (s *suite) mounts(t *testing.T) {
	in, out := t.TempDir(), t.TempDir()
	// The sandbox's user may be anyone.
	check(t, os.Chmod(filepath.Dir(in), 0o755))
	check(t, os.Chmod(in, 0o777))
	check(t, os.Chmod(out, 0o777))
	check(t, os.WriteFile(filepath.Join(in, "file"), []byte("shared"), 0o644))
	sb := s.create(t, client.Spec{Mounts: []client.Mount{{Source: in, Target: "/mnt/in"}, {Source: out, Target: "/mnt/o u:t", Writable: true}}})
	sh(t, sb, "cp /mnt/in/file '/mnt/o u:t/'")
	copied, err := os.ReadFile(filepath.Join(out, "file"))
	check(t, err)
	expect(t, "the copy on the host", string(copied), "shared")
	expect(t, "a read-only mount can be written", succeeds(t, sb, "touch /mnt/in/new"), false)
}

func (s *suite) volumes(t *testing.T) {
	if _, keeps := s.provider.(provider.VolumeKeeper); !keeps {
		t.Skip("the provider mounts only volumes that are made elsewhere")
	}
	ctx, name := t.Context(), "test-"+rand.Text()
	_, err := s.client.CreateVolume(ctx, name)
	check(t, err)
	t.Cleanup(func() { _ = s.client.DeleteVolume(context.Background(), name) })
	listed := func() (found bool) {
		for volume, err := range s.client.Volumes(ctx) {
			check(t, err)
			found = found || volume.Name == name
		}
		return found
	}
	expect(t, "the volume is listed", listed(), true)
	first := s.create(t, client.Spec{Volumes: []client.VolumeMount{{Name: name, Target: "/mnt/first"}}})
	sh(t, first, "echo kept > /mnt/first/note")
	check(t, first.Kill(ctx))
	spec := client.Spec{Volumes: []client.VolumeMount{{Name: name, Target: "/mnt/second"}}}
	second := s.create(t, spec)
	expect(t, "what an earlier sandbox wrote", sh(t, second, "cat /mnt/second/note"), "kept")
	check(t, second.Kill(ctx))

	check(t, s.client.DeleteVolume(ctx, name))
	expect(t, "the deleted volume is listed", listed(), false)
	expectError(t, "deleting it again", s.client.DeleteVolume(ctx, name), client.ErrResourceNotFound)
	if _, err := s.try(t, spec); err == nil {
		t.Error("a sandbox was created with a deleted volume")
	}
}

// reacher serves HTTP at the host, and returns a function that says whether a sandbox gets through.
func (s *suite) reacher(t *testing.T) func(*client.Sandbox) bool {
	t.Helper()
	if s.Host == "" {
		t.Skip("Options.Host is not set")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(s.Host, "0"))
	check(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "reached") })}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	fetch := firstUsable(t, s.shared, "curl -s -m 30", "wget -q -O -")
	return func(sb *client.Sandbox) bool {
		return succeeds(t, sb, fmt.Sprintf(`test "$(%s http://%s/)" = reached`, fetch, listener.Addr()))
	}
}

func (s *suite) noNetwork(t *testing.T) {
	sb := s.create(t, client.Spec{Network: client.Network{Off: true}})
	expect(t, "a command's output", sh(t, sb, "echo ok"), "ok")
	reaches, open := s.reacher(t), s.shared
	if s.has(provider.FeatureEgress) {
		open = s.create(t, client.Spec{Network: client.Network{Allow: []string{s.Host}}})
	}
	expect(t, "a sandbox with a network reaches the host", reaches(open), true)
	expect(t, "a sandbox without one reaches the host", reaches(sb), false)
}

func (s *suite) egress(t *testing.T) {
	reaches := s.reacher(t)
	sb := s.create(t, client.Spec{Network: client.Network{Allow: []string{elsewhere}}})
	expect(t, "a host that is not allowed is reached", reaches(sb), false)
	check(t, sb.SetNetwork(t.Context(), client.Network{Allow: []string{s.Host}}))
	expect(t, "an allowed host is reached", reaches(sb), true)
	check(t, sb.SetNetwork(t.Context(), client.Network{Deny: []string{s.Host}}))
	expect(t, "a denied host is reached", reaches(sb), false)
}

func (s *suite) secrets(t *testing.T) {
	value := "secret-" + strings.ToLower(s.run)
	sb := s.create(t, client.Spec{Secrets: []client.Secret{{Name: "KEY", Value: value, Hosts: []string{elsewhere}}}})
	expect(t, "there is a placeholder", succeeds(t, sb, `test -n "$KEY"`), true)
	expect(t, "commands see the value", strings.Contains(sh(t, sb, "env"), value), false)
}

func (s *suite) requestRules(t *testing.T) {
	if s.Host == "" {
		t.Skip("Options.Host is not set")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(s.Host, "0"))
	check(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("X-Rule")) })}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	rule := client.RequestRule{Host: s.Host, Headers: map[string]string{"X-Rule": "applied"}}
	sb := s.create(t, client.Spec{Network: client.Network{Allow: []string{s.Host}, RequestRules: []client.RequestRule{rule}}})
	fetch := firstUsable(t, sb, "curl -s -m 30", "wget -q -O -")
	expect(t, "the header that the host got", sh(t, sb, fmt.Sprintf("%s http://%s/", fetch, listener.Addr())), "applied")
}

func (s *suite) pause(t *testing.T) {
	ctx, sb := t.Context(), s.create(t, client.Spec{})
	expectState := func(want provider.State) {
		t.Helper()
		if listed := s.listed(t); len(listed) != 1 || listed[0].State != want {
			t.Fatalf("want one sandbox that is %s, got %+v", want, listed)
		}
	}
	check(t, sb.Command(ctx, "sh", "-c", sleeper("frozen")).Detach())
	eventually(t, "a process starts", func() bool { return sleepers(t, sb, "frozen") == 1 })
	for range 2 {
		sh(t, sb, "echo >> /tmp/rounds")
		check(t, sb.Pause(ctx))
		check(t, sb.Pause(ctx))
		expectState(provider.StatePaused)
		if sb.Command(ctx, "true").Run() == nil {
			t.Error("a paused sandbox ran a command")
		}
		check(t, sb.Resume(ctx))
		check(t, sb.Resume(ctx))
		expectState(provider.StateRunning)
	}
	expect(t, "rounds", sh(t, sb, "wc -l < /tmp/rounds"), "2")
	expect(t, "processes that lived through it", sleepers(t, sb, "frozen"), 1)
	check(t, sb.Pause(ctx))
	check(t, s.client.Kill(ctx, sb.ID()))
	expect(t, "sandboxes listed after killing a paused one", len(s.listed(t)), 0)
}

func (s *suite) restsBetweenUses(t *testing.T) {
	lifecycle := client.Lifecycle{PauseAtDeadline: true, ResumeOnUse: true}
	ctx, sb := t.Context(), s.create(t, client.Spec{Lifecycle: lifecycle})
	check(t, sb.Command(ctx, "sh", "-c", sleeper("resting")).Detach())
	eventually(t, "a process starts", func() bool { return sleepers(t, sb, "resting") == 1 })
	check(t, sb.SetLifetime(ctx, time.Second))
	describe := func() client.Info {
		info, err := sb.Info(ctx)
		check(t, err)
		return info
	}
	eventually(t, "the deadline pauses it", func() bool { return describe().State == provider.StatePaused })
	expect(t, "the lifecycle", describe().Lifecycle, lifecycle)
	expect(t, "processes that lived through it", sleepers(t, sb, "resting"), 1)
	info := describe()
	expect(t, "the state after a command", info.State, provider.StateRunning)
	expectBetween(t, "the new deadline", info.Deadline, time.Now().Add(time.Minute), time.Now().Add(time.Hour))
}

func (s *suite) snapshot(t *testing.T) {
	ctx, sb := t.Context(), s.create(t, client.Spec{})
	sh(t, sb, "echo saved > state")
	snapshot, err := sb.Snapshot(ctx, map[string]string{"note": awkward})
	check(t, err)
	t.Cleanup(func() { _ = s.client.DeleteSnapshot(context.Background(), snapshot.ID) })
	sh(t, sb, "echo later > state")
	check(t, sb.Kill(ctx))
	listed := func() bool {
		for other, err := range s.client.Snapshots(ctx) {
			check(t, err)
			if other.ID == snapshot.ID {
				expect(t, "the snapshot's sandbox and metadata", other.SandboxID+other.Metadata["note"], sb.ID()+awkward)
				return true
			}
		}
		return false
	}
	expect(t, "the snapshot is listed", listed(), true)
	restored := s.create(t, client.Spec{Snapshot: snapshot.ID})
	expect(t, "the restored file", sh(t, restored, "cat state"), "saved")
	check(t, restored.Kill(ctx))
	check(t, s.client.DeleteSnapshot(ctx, snapshot.ID))
	expect(t, "a deleted snapshot is listed", listed(), false)
	expectError(t, "deleting it again", s.client.DeleteSnapshot(ctx, snapshot.ID), client.ErrResourceNotFound)
	_, err = s.try(t, client.Spec{Snapshot: snapshot.ID})
	expectError(t, "starting from it", err, client.ErrResourceNotFound)
}

func (s *suite) fork(t *testing.T) {
	if _, forks := s.provider.(provider.Forker); !forks {
		_, err := s.shared.Fork(t.Context(), 1)
		expectError(t, "a fork", err, client.ErrFeatureNotSupported)
		return
	}
	sb := s.create(t, client.Spec{Env: map[string]string{"KEPT": "env"}})
	sh(t, sb, "echo first > state")
	forks, err := sb.Fork(t.Context(), 2)
	check(t, err)
	expect(t, "forks", len(forks), 2)
	for _, fork := range forks {
		killLater(t, fork)
	}
	for _, each := range append(forks, sb) {
		expect(t, "its own file and variable", sh(t, each, "echo $(cat state) $KEPT; echo changed > state"), "first env")
	}
}
