//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// unit is what a row's figures count. Of a rate, more is better.
type unit string

const (
	milliseconds unit = "ms"
	mebibytes    unit = "MiB"
	bandwidth    unit = "MiB/s"
	runs         unit = "runs/s"
	cycleRate    unit = "cycles/s"
)

func (u unit) isRate() bool { return strings.HasSuffix(string(u), "/s") }

// row is a line of the table. A figure that was not measured is 0.
type row struct {
	work              string
	unit              unit
	abx, rival, floor float64
	rivalName         string
	// The mark is a ratio to the rival, or a figure, or absent.
	markRatio, markFigure float64
	// needs is what this machine lacks for the row, if that is not just the rival.
	needs string
}

// reaches reports whether a figure is as good as the goal.
func (r row) reaches(figure, goal float64) bool {
	if r.unit.isRate() {
		return figure >= goal
	}
	return figure <= goal
}

func (r row) verdict() string {
	switch {
	case r.needs != "":
		return "needs " + r.needs
	case r.markFigure == 0 && r.rivalName != "" && r.rival == 0:
		return "needs " + r.rivalName
	case r.markFigure == 0 && r.markRatio == 0:
		return ""
	case r.reaches(r.abx, r.markFigure+r.markRatio*r.rival):
		return "met"
	}
	return "**missed**"
}

func (r row) String() string {
	figure := func(n float64) string {
		if n == 0 {
			return ""
		}
		return digits(n) + " " + string(r.unit)
	}
	var rival, ratio, mark string
	if r.rival != 0 {
		rival, ratio = r.rivalName+": "+figure(r.rival), digits(r.abx/r.rival)
	}
	bound := "≤ "
	if r.unit.isRate() {
		bound = "≥ "
	}
	if r.markRatio != 0 {
		mark = fmt.Sprint(bound, r.markRatio)
	} else if r.markFigure != 0 {
		mark = fmt.Sprint(bound, r.markFigure, " ", r.unit)
	}
	return "| " + strings.Join([]string{r.work, figure(r.abx), rival, figure(r.floor), ratio, mark, r.verdict()}, " | ") + " |"
}

// digits gives three significant ones, and every one before the point.
func digits(n float64) string {
	return strconv.FormatFloat(n, 'f', min(3, max(0, 2-int(math.Floor(math.Log10(math.Abs(n)))))), 64)
}

func printHead(w io.Writer) {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(cpus), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	var system unix.Utsname
	_ = unix.Uname(&system)
	release, _, _ := strings.Cut(unix.ByteSliceToString(system.Release[:]), "-")
	fmt.Fprintf(w, "%d CPUs (%s), Linux %s, %s.\n\n", runtime.NumCPU(), strings.TrimSpace(model+" "+runtime.GOARCH), release, runtime.Version())
	fmt.Fprintln(w, "| Work | abx | Rival | Floor | abx / rival | Mark | Result |\n|---|---|---|---|---|---|---|")
}
