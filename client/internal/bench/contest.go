//go:build linux

package main

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A contestant does the work once and checks its result. It returns the time that counts.
type contestant func() (time.Duration, error)

// timed makes a contestant of work that counts as a whole.
func timed(work func() error) contestant {
	return func() (time.Duration, error) {
		began := time.Now()
		err := work()
		return time.Since(began), err
	}
}

// meanOf makes a contestant that does some work many times. It returns nil for nil.
func meanOf(count int, work contestant) contestant {
	if work == nil {
		return nil
	}
	return func() (total time.Duration, _ error) {
		for range count {
			took, err := work()
			if err != nil {
				return 0, err
			}
			total += took
		}
		return total / time.Duration(count), nil
	}
}

// times are one contestant's, sorted. An absent contestant has none, and all its figures are 0.
type times []time.Duration

func (t times) quantile(q float64) float64 {
	if len(t) == 0 {
		return 0
	}
	return t[int(q*float64(len(t)))].Seconds() * 1000
}

func (t times) median() float64 { return t.quantile(0.5) }

// rate is the amount per second, at the median.
func (t times) rate(amount float64) float64 {
	if len(t) == 0 {
		return 0
	}
	return amount / t.median() * 1000
}

// contest has those that are not nil take turns for the span, each with some repeats in a
// row. The order changes with every round, so that nobody always follows the same rival.
// The first round only warms up.
func (b *bench) contest(repeats int, contestants ...contestant) ([]times, error) {
	all := make([]times, len(contestants))
	var began time.Time
	for round := 0; round < 2 || time.Since(began) < b.span; round++ {
		for _, i := range rand.Perm(len(contestants)) {
			for n := 0; n < repeats && contestants[i] != nil; n++ {
				took, err := contestants[i]()
				if err != nil {
					return nil, err
				}
				if round > 0 {
					all[i] = append(all[i], took)
				}
			}
		}
		if round == 0 {
			began = time.Now()
		}
		if err := b.ctx.Err(); err != nil {
			return nil, err
		}
	}
	for _, t := range all {
		slices.Sort(t)
	}
	return all, nil
}

// patient is for rounds that take seconds, of which a median needs several.
func (b *bench) patient() *bench {
	longer := *b
	longer.span *= 3
	return &longer
}

// sized chooses the small size for a run that only checks results.
func sized[T any](b *bench, small, full T) T {
	if b.span == 0 {
		return small
	}
	return full
}

// together has each of some clients do the work several times, or until it fails.
func together(clients, each int, work func() error) error {
	errs := make([]error, clients)
	var all sync.WaitGroup
	for i := range errs {
		all.Go(func() {
			for n := 0; n < each && errs[i] == nil; n++ {
				errs[i] = work()
			}
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

// on returns nil if there is no such daemon.
func on(d *daemon, work func(*daemon) error) contestant {
	if d == nil {
		return nil
	}
	return timed(func() error { return work(d) })
}
