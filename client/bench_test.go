package client_test

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
)

// BenchmarkRoundTrip takes turns between a new sandbox's first command, a command in a warm one, and os/exec.
func BenchmarkRoundTrip(b *testing.B) {
	ctx, warm := b.Context(), create(b, client.Spec{})
	var fresh, remote, local []time.Duration
	timed := func(times *[]time.Duration, work func() error) {
		began := time.Now()
		check(b, work())
		*times = append(*times, time.Since(began))
	}
	for b.Loop() {
		var sb *client.Sandbox
		timed(&fresh, func() error {
			sb = must(client.Create(ctx, client.Spec{}))
			return sb.Command(ctx, "true").Run()
		})
		check(b, sb.Kill(ctx))
		for range 20 {
			timed(&remote, warm.Command(ctx, "true").Run)
			timed(&local, func() error { return exec.Command("true").Run() })
		}
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(fresh), "create+first-ms")
	b.ReportMetric(median(remote), "true-ms")
	b.ReportMetric(median(remote)/median(local), "true/os-exec")
}

// BenchmarkGibibyte moves 1 GiB up, down and out of a command, checks each, and gives the peak memory of both sides.
func BenchmarkGibibyte(b *testing.B) {
	const size = 1 << 30
	ctx, sb := b.Context(), create(b, client.Spec{})
	debug.FreeOSMemory()
	check(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // forgets this process's peak so far
	for b.Loop() {
		sent, downloaded, printed := crc32.NewIEEE(), crc32.NewIEEE(), crc32.NewIEEE()
		check(b, sb.Files().Write(ctx, "big", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)))
		file := must(sb.Files().Open(ctx, "big"))
		must(io.Copy(downloaded, file))
		check(b, file.Close())
		cat := sb.Command(ctx, "cat", "big")
		cat.Stdout = printed
		check(b, cat.Run())
		if downloaded.Sum32() != sent.Sum32() || printed.Sum32() != sent.Sum32() {
			b.Fatal("the bytes changed")
		}
	}
	peak := func(status []byte) (kib float64) {
		_, value, _ := bytes.Cut(status, []byte("VmHWM:"))
		must(fmt.Fscan(strings.NewReader(string(value)), &kib))
		return kib / 1024
	}
	b.ReportMetric(peak(must(os.ReadFile("/proc/self/status"))), "client-peak-MiB")
	b.ReportMetric(peak(must(sb.Command(ctx, "cat", "/proc/1/status").Output())), "server-peak-MiB")
}
