package cgroup

import (
	"slices"
	"testing"
)

func TestLocate(t *testing.T) {
	got := locate("4:memory:/docker/abc/job\n2:cpu,cpuacct:/\n1:pids:/elsewhere\n0::/user.slice\n", `
30 25 0:26 /docker/abc /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory
31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
32 25 0:28 /docker/abc /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids
33 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate
34 25 0:30 / /tmp rw - tmpfs tmpfs rw,memory
`)
	for controller, want := range map[string]string{
		"memory": "/sys/fs/cgroup/memory/job", "cpu": "/sys/fs/cgroup/cpu,cpuacct", "pids": "", unifiedKey: "/sys/fs/cgroup/unified/user.slice",
	} {
		if got[controller] != want {
			t.Errorf("%q is at %q, want %q", controller, got[controller], want)
		}
	}
}

func TestUnifiedSettings(t *testing.T) {
	var got []string
	for _, s := range (&Group{unified: true, limits: Limits{CPUs: 0.5, MemoryBytes: 64 << 20, Processes: 10}}).settings() {
		got = append(got, s.file+"="+s.value)
	}
	want := []string{
		"cpu.max=50000 100000", "commands/cpu.max=50000 100000", "memory.max=335544320", "memory.swap.max=0", "pids.max=276",
		"commands/memory.max=67108864", "commands/memory.swap.max=0", "commands/pids.max=10",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
