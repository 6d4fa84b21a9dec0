// Package mebibytes reads a size of memory or disk as people type it.
package mebibytes

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Parse returns the MiB in a size such as 512, 512m, 2G or 1.5GiB. A bare number is in MiB.
// Every unit is a power of 1024, as in Docker's flags.
func Parse(text string) (int64, error) {
	parts := regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([kmgt])i?b?)?$`).FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, errors.New("give MiB, or a size such as 512M or 1.5G")
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	size := number * map[string]float64{"k": 1.0 / 1024, "": 1, "m": 1, "g": 1 << 10, "t": 1 << 20}[parts[2]]
	switch {
	case err != nil || size > math.MaxInt32:
		return 0, errors.New("no machine has that much")
	case size < 1 && (size > 0 || parts[2] != ""):
		// Rounded down, it would mean no limit.
		return 0, errors.New("give 1 MiB at least")
	}
	return int64(size), nil
}
