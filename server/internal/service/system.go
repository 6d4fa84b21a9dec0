package service

import (
	"cmp"
	"context"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/system"
)

// The kernel starts no program with one variable above 128 KiB, nor with about
// 2 MiB in all. An environment past that would fail every later command.
const (
	maxVariableBytes    = 128<<10 - 2
	maxEnvironmentBytes = 1 << 20
)

func round(value float64, decimals int) float64 {
	return math.Round(value*math.Pow10(decimals)) / math.Pow10(decimals)
}

func mebibytes(size uint64) int64        { return int64(size >> 20) }
func gibibytes(size uint64) float64      { return round(float64(size)/(1<<30), 2) }
func percent(part, whole uint64) float64 { return round(100*float64(part)/float64(max(whole, 1)), 1) }

// SystemInfo describes the machine.
func (s *Service) SystemInfo(ctx context.Context, _ *abxv1.SystemInfoRequest) (*abxv1.SystemInfoResponse, error) {
	now, err := system.Read()
	return &abxv1.SystemInfoResponse{
		Os: now.OS, Arch: now.Arch, Hostname: text(now.Hostname), CpuCount: int32(runtime.NumCPU()),
		MemoryTotalMb: mebibytes(now.MemoryTotal), MemoryAvailableMb: mebibytes(now.MemoryAvailable),
		DiskTotalGb: gibibytes(now.DiskTotal), DiskFreeGb: gibibytes(now.DiskFree),
		PythonVersion: text(s.system.PythonVersion(ctx)),
	}, err
}

// SystemMetrics reports what is in use.
func (s *Service) SystemMetrics(context.Context, *abxv1.SystemMetricsRequest) (*abxv1.SystemMetricsResponse, error) {
	now, err := system.Read()
	used := now.MemoryTotal - min(now.MemoryAvailable, now.MemoryTotal)
	return &abxv1.SystemMetricsResponse{
		CpuLoad_1M: round(now.Load[0], 2), CpuLoad_5M: round(now.Load[1], 2), CpuLoad_15M: round(now.Load[2], 2),
		MemoryUsedMb: mebibytes(used), MemoryTotalMb: mebibytes(now.MemoryTotal), MemoryPercent: percent(used, now.MemoryTotal),
		DiskUsedGb: gibibytes(now.DiskUsed), DiskTotalGb: gibibytes(now.DiskTotal), DiskPercent: percent(now.DiskUsed, now.DiskTotal),
		UptimeSeconds: round(time.Since(s.started).Seconds(), 1),
	}, err
}

// EnvGet returns the variables that the caller may see.
func (s *Service) EnvGet(ctx context.Context, in *abxv1.EnvGetRequest) (*abxv1.EnvGetResponse, error) {
	wanted := strings.FieldsFunc(in.GetFilter(), func(r rune) bool { return r == ',' || r == ' ' })
	reply := &abxv1.EnvGetResponse{Variables: map[string]string{}}
	for name, value := range s.config.Processes.Env().All() {
		if (len(wanted) == 0 || slices.Contains(wanted, name)) && admission.From(ctx).Visible(name) {
			reply.Variables[text(name)] = text(value)
		}
	}
	return reply, nil
}

// EnvSet sets all of the variables, or none.
func (s *Service) EnvSet(ctx context.Context, in *abxv1.EnvSetRequest) (*abxv1.EnvSetResponse, error) {
	if err := admission.From(ctx).Env(in.GetVars()); err != nil {
		return nil, err
	}
	env := s.config.Processes.Env()
	after, total := env.All(), 0
	maps.Copy(after, in.GetVars())
	for name, value := range after {
		// Each variable also costs a separator, a terminator and a pointer.
		if total += len(name) + len(value) + 10; total > maxEnvironmentBytes || len(name)+len(value) > maxVariableBytes {
			return nil, contract.ErrEnvInvalid.Errorf("a variable may have %d bytes, and the environment %d", maxVariableBytes, maxEnvironmentBytes).
				Suggest("Put long values in files.")
		}
	}
	env.Set(in.GetVars())
	return &abxv1.EnvSetResponse{Updated: slices.Sorted(maps.Keys(in.GetVars()))}, nil
}

// Ports lists the listening sockets.
func (s *Service) Ports(context.Context, *abxv1.PortsRequest) (*abxv1.PortsResponse, error) {
	ports, err := system.Ports()
	reply := &abxv1.PortsResponse{}
	for _, port := range ports {
		listed := &abxv1.ListeningPort{Port: int32(port.Address.Port()), Protocol: port.Protocol, Address: port.Address.Addr().String()}
		if port.Address.Addr().Is6() {
			listed.Address = "[" + listed.Address + "]"
		}
		if port.PID != 0 {
			listed.Pid = new(int32(port.PID))
		}
		reply.Listening = append(reply.Listening, listed)
	}
	return reply, err
}

// Packages lists what is installed.
func (s *Service) Packages(ctx context.Context, in *abxv1.PackagesRequest) (*abxv1.PackagesResponse, error) {
	reply := &abxv1.PackagesResponse{Manager: strings.ToLower(cmp.Or(in.GetManager(), "pip"))}
	packages, err := s.system.Packages(ctx, reply.GetManager())
	for _, installed := range packages {
		reply.Packages = append(reply.Packages, &abxv1.InstalledPackage{Name: installed.Name, Version: installed.Version})
	}
	return reply, err
}
