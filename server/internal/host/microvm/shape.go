package microvm

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// formatVersion is that of a snapshot's files.
const formatVersion = 1

// kernelMiB is the memory that a guest has for its kernel and its first process.
const kernelMiB = 128

// shape is all that a snapshot's memory depends on, and so all that a copy must have in common
// with its source.
type shape struct {
	Version     int `json:"version"`
	LinkVersion int `json:"link_version"`
	// QEMU is the version that saved it. The microvm machine type keeps its form only within one.
	QEMU      string   `json:"qemu"`
	Emulated  bool     `json:"emulated"`
	Processor string   `json:"processor"`
	Flags     []string `json:"flags"`

	CPUs      int   `json:"cpus"`
	MemoryMiB int64 `json:"memory_mib"`
	DiskMiB   int64 `json:"disk_mib"`

	// The rest is what the server reads once, when it starts. Policy and Settings hold digests.
	User     string            `json:"user"`
	Workdir  string            `json:"workdir"`
	Policy   string            `json:"policy,omitempty"`
	Settings map[string]string `json:"settings,omitempty"`
}

// shape returns what the sandbox asks for on this host. QEMU is filled in once one runs.
func (v *vm) shape() (shape, error) {
	d := v.config.Description
	limits, launch := d.GetLimits(), d.GetLaunch()
	s := shape{
		Version: formatVersion, LinkVersion: vmlink.Version, Emulated: d.GetMicrovm().GetEmulate(),
		CPUs: int(math.Ceil(limits.GetCpus())), DiskMiB: limits.GetDiskMib(),
		// The kernel's tables take a sixty-fourth of all memory.
		MemoryMiB: limits.GetMemoryMib() + limits.GetMemoryMib()/32 + kernelMiB + layout.ServerMemory>>20,
		User:      launch.GetUser(), Workdir: launch.GetWorkdir(), Settings: serverSettings(launch),
	}
	if len(launch.GetPolicy()) > 0 {
		s.Policy = digest(string(launch.GetPolicy()))
	}
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	s.Processor, s.Flags = cpuinfoField(string(cpuinfo), "model name"), strings.Fields(cpuinfoField(string(cpuinfo), "flags"))
	return s, err
}

func cpuinfoField(cpuinfo, name string) string {
	for line := range strings.Lines(cpuinfo) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// serverSettings returns a digest of each variable that the server reads only when it starts.
func serverSettings(launch *controlv1.Launch) map[string]string {
	tokens := append(tokenVariables(launch.GetPolicy()), tokenVariables([]byte(launch.GetEnv()["ABX_SERVER_POLICY"]))...)
	settings := map[string]string{}
	for name, value := range launch.GetEnv() {
		if control.IsServerSetting(name) || slices.Contains(tokens, name) {
			settings[name] = digest(value)
		}
	}
	return settings
}

// tokenVariables returns the names from which a policy takes tokens.
func tokenVariables(text []byte) []string {
	if len(text) == 0 {
		return nil
	}
	document, err := policy.Parse(text)
	if err != nil {
		return nil // the server reports it
	}
	compiled, err := policy.Compile(document, policy.Options{})
	if err != nil {
		return nil
	}
	return compiled.SecretVariables
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// obstacle says why memory that was saved in this shape cannot serve the one that is wanted, or
// returns "". A policy or a setting that only the snapshot has stays in force.
func (s shape) obstacle(wanted shape) string {
	accelerator := map[bool]string{false: "KVM", true: "emulation"}
	lacking := slices.DeleteFunc(slices.Clone(s.Flags), func(flag string) bool { return slices.Contains(wanted.Flags, flag) })
	switch {
	case s.LinkVersion != wanted.LinkVersion:
		return "they were saved by a release of abx that speaks to its guests in another way"
	case s.Emulated != wanted.Emulated:
		return fmt.Sprintf("they were saved under %s, and this is %s", accelerator[s.Emulated], accelerator[wanted.Emulated])
	case s.Processor != wanted.Processor:
		return fmt.Sprintf("they were saved on the processor %q, and this is %q", s.Processor, wanted.Processor)
	case len(lacking) > 0:
		return "this processor lacks the flags " + strings.Join(lacking, " ")
	case s.CPUs != wanted.CPUs || s.MemoryMiB != wanted.MemoryMiB:
		return "the sandbox has another number of CPUs, or another size of memory"
	case s.User != wanted.User || s.Workdir != wanted.Workdir:
		return "the sandbox has another user or work directory"
	case wanted.Policy != "" && s.Policy != wanted.Policy:
		return "the sandbox has another policy"
	}
	for _, name := range slices.Sorted(maps.Keys(wanted.Settings)) {
		if s.Settings[name] != wanted.Settings[name] {
			return "the sandbox has another " + name
		}
	}
	return ""
}
