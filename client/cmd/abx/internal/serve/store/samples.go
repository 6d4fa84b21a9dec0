package store

import (
	"context"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
)

// Sample is what a sandbox used at one moment.
type Sample struct {
	Time time.Time
	provider.Usage
	// CPUsBusy is the mean number of CPUs in use since the sample before.
	CPUsBusy float64
}

const selectSamples = `SELECT taken_at, cpu_seconds, cpus_busy, memory_bytes, disk_bytes FROM samples WHERE sandbox_id = $1 AND taken_at >= $2 `

func sampleColumns(s *Sample) []any {
	return []any{timeColumn{&s.Time}, &s.CPUSeconds, &s.CPUsBusy, &s.MemoryBytes, &s.DiskBytes}
}

// LastSample returns a sandbox's newest sample since a time, or nil.
func (s *Store) LastSample(ctx context.Context, sandboxID string, since time.Time) (*Sample, error) {
	return first(ctx, s.session, sampleColumns, selectSamples+`ORDER BY taken_at DESC LIMIT 1`, sandboxID, micros(since))
}

// Samples returns a sandbox's samples from one time until before another, oldest first.
func (s *Store) Samples(ctx context.Context, sandboxID string, from, until time.Time) ([]Sample, error) {
	return all(ctx, s.session, sampleColumns, selectSamples+`AND taken_at < $3 ORDER BY taken_at`, sandboxID, micros(from), micros(until))
}

// AddSample stores a sample. One that is the first of its minute is kept for a day, and any other for an hour.
func (s *Store) AddSample(ctx context.Context, sandboxID string, sample Sample, firstOfMinute bool) error {
	return s.exec(ctx, `INSERT INTO samples (sandbox_id, taken_at, cpu_seconds, cpus_busy, memory_bytes, disk_bytes, first_of_minute)
		VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`,
		sandboxID, micros(sample.Time), sample.CPUSeconds, sample.CPUsBusy, sample.MemoryBytes, sample.DiskBytes, firstOfMinute)
}
