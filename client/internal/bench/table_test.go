//go:build linux

package main

import "testing"

func TestVerdict(t *testing.T) {
	for _, c := range []struct {
		row
		want string
	}{
		{row{unit: milliseconds, abx: 1, rival: 2, markRatio: 0.5}, "met"},
		{row{unit: milliseconds, abx: 1.1, rival: 2, floor: 0.9, markRatio: 0.5}, "**missed**"},
		{row{unit: milliseconds, abx: 1.1, rival: 2, floor: 1, markRatio: 0.5}, "**missed**"},
		{row{unit: milliseconds, abx: 1, rivalName: "envd", markRatio: 0.5}, "needs envd"},
		{row{unit: bandwidth, abx: 200, rival: 100, markRatio: 1.7}, "met"},
		{row{unit: bandwidth, abx: 150, rival: 100, floor: 200, markRatio: 1.7}, "**missed**"},
		{row{unit: bandwidth, abx: 150, rivalName: "envd", floor: 160, markRatio: 1.7}, "needs envd"},
		{row{unit: milliseconds, abx: 1, rivalName: "bubblewrap"}, "needs bubblewrap"},
		{row{unit: mebibytes, markFigure: 3, needs: "root"}, "needs root"},
		{row{unit: mebibytes, abx: 19, rivalName: "envd", markFigure: 20}, "met"},
		{row{unit: mebibytes, abx: 21, rival: 30, markFigure: 20}, "**missed**"},
		{row{unit: mebibytes, abx: 21, rival: 30}, ""},
	} {
		if got := c.verdict(); got != c.want {
			t.Errorf("%v: want %q", c.row, c.want)
		}
	}
}
