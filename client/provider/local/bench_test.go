//go:build linux

package local_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/agent-sandbox-go/abx/client"
)

// BenchmarkStart times, in turn, three ways to a new sandbox and its first command's result.
func BenchmarkStart(b *testing.B) {
	h := newHostAt(b, b.TempDir(), serverBinary())
	onImage, first := client.Spec{}, []string{"abx-server", "version"}
	if root, err := os.ReadFile(os.Getenv(debianEnv)); err == nil {
		onImage.Image, first = publish(b, root, v1.Config{}), []string{"true"}
	} else {
		onImage.Image = smallImage(b, map[string]string{}).Image // it has no programs but the server
	}
	h.create(onImage)
	source := h.create(client.Spec{})
	source.run("head -c 10485760 /dev/urandom >changed")

	ways := []func() box{
		func() box { return h.create(client.Spec{}) },
		func() box { return h.create(onImage) },
		func() box { return source.fork(1)[0] },
	}
	times := make([][]time.Duration, len(ways))
	for b.Loop() {
		for i, way := range ways {
			start := time.Now()
			sb := way()
			check(b, sb.Command(b.Context(), first[0], first[1:]...).Run())
			times[i] = append(times[i], time.Since(start))
			check(b, sb.Kill(b.Context()))
		}
	}
	median := func(way int) float64 { return slices.Sorted(slices.Values(times[way]))[len(times[way])/2].Seconds() }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0)*1000, "plain-ms")
	b.ReportMetric(median(1)/median(0), "image/plain")
	b.ReportMetric(median(2)/median(0), "fork-10MiB/plain")
}

// BenchmarkIdle gives the proportional memory of one of many sandboxes, with its supervisor.
func BenchmarkIdle(b *testing.B) {
	const count = 50
	h := newHost(b)
	for range count {
		h.create(client.Spec{}).run("true")
	}
	var total int
	for b.Loop() {
		total = 0
		for _, pid := range h.processes() {
			rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
			_, after, _ := strings.Cut(string(rollup), "\nPss:")
			var kib int
			_, scanErr := fmt.Sscan(after, &kib)
			check(b, err)
			check(b, scanErr)
			total += kib
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(total)/1024/count, "MiB/sandbox")
}
