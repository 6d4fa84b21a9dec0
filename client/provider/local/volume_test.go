//go:build linux

package local_test

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

func withVolume(name, target string) client.Spec {
	return client.Spec{Volumes: []client.VolumeMount{{Name: name, Target: target}}}
}

func (h *host) expectNoVolumes() {
	h.t.Helper()
	if left := h.state("volumes"); len(left) > 0 {
		h.t.Errorf("left: %v", left)
	}
}

func TestVolumeIsSharedAndKept(t *testing.T) {
	ctx, h := t.Context(), newHost(t)
	volume, err := h.CreateVolume(ctx, "data")
	check(t, err)
	writer := h.create(withVolume("data", "/data"))
	reader := h.create(client.Spec{Volumes: []client.VolumeMount{{Name: "data", Target: "/home/user/in", ReadOnly: true}}})
	writer.run("echo one > /data/note; mkdir -p /data/closed/deep; chmod 0 /data/closed")
	reader.expect("cat in/note; stat -c %U in/note", "one\nuser")
	reader.refuses("touch in/new", "Read-only")
	if _, err := os.Stat(filepath.Join(volume.Dir, "note")); err != nil {
		t.Error(err)
	}
	h.create(client.Spec{Snapshot: writer.snapshot()}).refuses("cat /data/note", "No such file")

	forks, err := writer.Fork(ctx, 1)
	check(t, err)
	check(t, errors.Join(writer.Kill(ctx), reader.Kill(ctx)))
	testbed.ExpectError(t, h.DeleteVolume(ctx, "data"), contract.ErrConflict, "using")
	box{forks[0], t}.expect("cat /data/note", "one")
	check(t, forks[0].Kill(ctx))
	check(t, h.DeleteVolume(ctx, "data"))
	h.expectNoVolumes()
}

func TestVolumeWithFilesOfOtherAccountsIsDeleted(t *testing.T) {
	ctx, h := t.Context(), newHost(t)
	_, err := h.CreateVolume(ctx, "data")
	check(t, err)
	spec := withVolume("data", "/data")
	spec.Accounts = true
	sb := h.create(spec)
	sb.run("mkdir -m 700 /data/roots && touch /data/roots/file", asRoot)
	sb.run("touch /data/users")
	check(t, sb.Kill(ctx))
	check(t, h.DeleteVolume(ctx, "data"))
	h.expectNoVolumes()
}

func TestVolumeMistakes(t *testing.T) {
	ctx, h := t.Context(), newHost(t)
	h.needSandboxes()
	var made atomic.Int32
	var makers sync.WaitGroup
	for range 8 {
		makers.Go(func() {
			if _, err := h.CreateVolume(ctx, "data"); err == nil {
				made.Add(1)
			} else if !errors.Is(err, contract.ErrConflict) {
				t.Error(err)
			}
		})
	}
	if makers.Wait(); made.Load() != 1 {
		t.Errorf("made %d times", made.Load())
	}
	for _, name := range []string{"", "../data", "a b"} {
		_, err := h.CreateVolume(ctx, name)
		testbed.ExpectError(t, err, contract.ErrInvalidArgument, "name")
	}
	_, err := h.Create(ctx, withVolume("dtaa", "/data"))
	testbed.ExpectError(t, err, contract.ErrResourceNotFound, "dtaa")
	for _, target := range []string{"data", "/", "/proc/data"} {
		_, err = h.Create(ctx, withVolume("data", target))
		testbed.ExpectError(t, err, contract.ErrInvalidArgument, "cannot mount")
	}
	_, err = h.Create(ctx, client.Spec{Volumes: []client.VolumeMount{{Name: "data", Target: "/a"}, {Name: "data", Target: "/a/b"}}})
	testbed.ExpectError(t, err, contract.ErrInvalidArgument, "inside")

	// What a delete leaves if it is killed.
	h.create(withVolume("data", "/data")).run("touch /data/old")
	for info, err := range h.List(ctx, client.Filter{}) {
		check(t, errors.Join(err, h.Kill(ctx, info.ID)))
	}
	check(t, os.Remove(filepath.Join(h.state("volumes")[0], control.ManifestFile)))
	_, err = h.CreateVolume(ctx, "data")
	check(t, err)
	h.create(withVolume("data", "/data")).expect("ls /data", "")
}
