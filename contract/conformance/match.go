package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// An expectation is a literal, an object, a list or a matcher. An object allows further
// members, since clients do. A list is exact.
type (
	object  = map[string]any
	list    = []any
	matcher func(got any) error
)

// missing stands for a member that is not there, which is not the same as null.
type missing struct{}

var (
	anything = kind("any value", func(got any) bool { return got != missing{} })
	absent   = kind("no such member", func(got any) bool { return got == missing{} })
	text     = kind("a string", is[string])
	boolean  = kind("a boolean", is[bool])
	number   = kind("a number", is[json.Number])
	integer  = kind("an integer", func(got any) bool {
		n, _ := got.(json.Number)
		_, err := n.Int64()
		return err == nil
	})
	utcTime = like(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6})?\+00:00$`)
)

func is[T any](got any) bool {
	_, ok := got.(T)
	return ok
}

func kind(name string, fits func(any) bool) matcher {
	return func(got any) error {
		if !fits(got) {
			return fmt.Errorf("got %s, want %s", show(got), name)
		}
		return nil
	}
}

func like(pattern string) matcher {
	return kind("a string like "+pattern, func(got any) bool {
		s, ok := got.(string)
		return ok && regexp.MustCompile(pattern).MatchString(s)
	})
}

func containing(part string) matcher { return like(regexp.QuoteMeta(part)) }

func orNull(want any) matcher {
	return func(got any) error {
		if got == nil {
			return nil
		}
		return match(want, got)
	}
}

func not(unwanted any) matcher {
	return kind("something else", func(got any) bool { return match(unwanted, got) != nil })
}

// each matches an array whose items all match.
func each(want any) matcher {
	return func(got any) error {
		items, _ := got.(list)
		return match(slices.Repeat(list{want}, len(items)), got)
	}
}

// values matches an object whose members all match.
func values(want any) matcher {
	return func(got any) error {
		members, _ := got.(object)
		all := object{}
		for name := range members {
			all[name] = want
		}
		return match(all, got)
	}
}

// some matches an array that has an item which matches.
func some(want any) matcher {
	return func(got any) error {
		items, _ := got.(list)
		var misses []error
		for _, item := range items {
			err := match(want, item)
			if err == nil {
				return nil
			}
			misses = append(misses, err)
		}
		return fmt.Errorf("none of %d items fits %v", len(items), misses[:min(len(misses), 4)])
	}
}

// unordered matches an array of just these distinct items, in any order.
func unordered(wants ...any) matcher {
	return func(got any) error {
		errs := []error{match(slices.Repeat(list{anything}, len(wants)), got)}
		for _, want := range wants {
			errs = append(errs, match(some(want), got))
		}
		return errors.Join(errs...)
	}
}

func match(want, got any) error {
	switch want := want.(type) {
	case matcher:
		return want(got)
	case object:
		members, ok := got.(object)
		if !ok {
			return fmt.Errorf("got %s, want an object", show(got))
		}
		for _, name := range slices.Sorted(maps.Keys(want)) {
			member, present := members[name]
			if !present {
				member = missing{}
			}
			if err := match(want[name], member); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	case list:
		items, ok := got.(list)
		if !ok || len(items) != len(want) {
			return fmt.Errorf("got %s, want an array of %d", show(got), len(want))
		}
		for i := range want {
			if err := match(want[i], items[i]); err != nil {
				return fmt.Errorf("item %d: %w", i, err)
			}
		}
	case float64:
		n, _ := got.(json.Number)
		if value, err := n.Float64(); err != nil || value != want {
			return fmt.Errorf("got %s, want %v", show(got), want)
		}
	default:
		if got == (missing{}) || !bytes.Equal(encode(want), encode(got)) {
			return fmt.Errorf("got %s, want %s", show(got), show(want))
		}
	}
	return nil
}

// encode is given only values that JSON can hold.
func encode(value any) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

// decode keeps numbers as they were written, so that 1.0 does not pass for an integer.
func decode(data []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err = decoder.Decode(&value); err == nil {
		if _, end := decoder.Token(); !errors.Is(end, io.EOF) {
			err = errors.New("more follows the value")
		}
	}
	return value, err
}

func show(value any) string {
	if value == (missing{}) {
		return "no such member"
	}
	return excerpt(encode(value))
}

func excerpt(data []byte) string {
	const most = 300
	if len(data) > most {
		return fmt.Sprintf("%s... (%d bytes)", strings.ToValidUTF8(string(data[:most]), "?"), len(data))
	}
	return strings.ToValidUTF8(string(data), "?")
}

// member follows a path of names through objects.
func member[T any](value any, names ...string) T {
	for _, name := range names {
		members, _ := value.(object)
		value = members[name]
	}
	typed, _ := value.(T)
	return typed
}
