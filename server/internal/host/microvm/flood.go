package microvm

import "time"

// A guest's first process opens a stream for each connection and each DNS query of its programs.
// It cannot open them at anything near this rate, so a guest that does has been taken over.
const (
	floodStreams = 100_000
	floodTime    = 2 * time.Second
)

// floodGauge counts the streams that a guest opens.
type floodGauge struct {
	since time.Time
	count int
}

func newFloodGauge() *floodGauge { return &floodGauge{} }

// isFlood counts one more.
func (g *floodGauge) isFlood(now time.Time) bool {
	if now.Sub(g.since) > floodTime {
		g.since, g.count = now, 0
	}
	g.count++
	return g.count > floodStreams
}
