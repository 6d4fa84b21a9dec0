package main

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
)

const (
	barWidth       = 30
	redrawInterval = 100 * time.Millisecond
)

// progressBar returns a reporter that draws on standard error if that is a
// terminal, and a function that erases what it drew.
func (a *app) progressBar() (report func(provider.Progress), erase func()) {
	if _, ok := terminalOf(a.stderr); !ok || a.quiet {
		return func(provider.Progress) {}, func() {}
	}
	const eraseLine = "\r\x1b[K"
	var (
		mu    sync.Mutex
		drawn time.Time
	)
	report = func(p provider.Progress) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(drawn) < redrawInterval {
			return
		}
		drawn = time.Now()
		line := printable(p.Step)
		if p.Total > 0 {
			filled := int(barWidth * min(max(float64(p.Done)/float64(p.Total), 0), 1))
			line += fmt.Sprintf(" [%-*s] %s of %s", barWidth, strings.Repeat("=", filled), byteSize(p.Done), byteSize(p.Total))
		} else if p.Done > 0 {
			line += " " + byteSize(p.Done)
		}
		fmt.Fprint(a.stderr, eraseLine+line)
	}
	return report, func() { fmt.Fprint(a.stderr, eraseLine) }
}
