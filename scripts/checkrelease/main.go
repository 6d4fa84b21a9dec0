// Command checkrelease checks that the checkout still serves those who use the released
// commit, which .ci/baseline names. With no arguments it runs every check.
//
//	make check-release
//	make check-release CHECKS='api proto cli formats'
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/scripts/internal/compat"
	"github.com/agent-sandbox-go/abx/scripts/internal/repo"
)

var programs = []string{"./client/cmd/abx", "./server/cmd/abx-server"}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// comparison holds the two sides. Programs are built when a check first asks for their directory.
type comparison struct {
	old, checkout            repo.Checkout
	oldPrograms, newPrograms func() (dir string, err error)
}

func run(names []string) error {
	checkout, err := repo.Current()
	if err != nil {
		return err
	}
	released, err := openBaseline(checkout)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "abx-check")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	c := comparison{
		old: released.tree, checkout: checkout,
		oldPrograms: sync.OnceValues(released.programs),
		newPrograms: sync.OnceValues(func() (string, error) { return scratch, build(checkout, scratch, programs...) }),
	}

	checks := map[string]func() error{
		"api":     func() error { return compat.API(c.old, c.checkout) },
		"proto":   func() error { return compat.Proto(c.old, c.checkout) },
		"cli":     c.commandLines,
		"formats": c.storedFormats,
	}
	all := slices.Sorted(maps.Keys(checks))
	if len(names) == 0 {
		names = all
	}
	var failures []error
	for _, name := range names {
		if checks[name] == nil {
			return fmt.Errorf("there is no check %q: choose from %s", name, strings.Join(all, ", "))
		}
		began := time.Now()
		if err := checks[name](); err != nil {
			failures = append(failures, fmt.Errorf("FAIL %s\n%w", name, err))
		} else {
			fmt.Printf("ok   %s (%.0fs)\n", name, time.Since(began).Seconds())
		}
	}
	if len(failures) > 0 {
		return fmt.Errorf("%w\nWhat works with the release %.12s must keep working: restore it, and add beside it", errors.Join(failures...), released.commit)
	}
	return nil
}

// build compiles programs of a checkout into a directory. Arguments before the packages are flags.
func build(tree repo.Checkout, dir string, args ...string) error {
	// With trimmed paths, both trees share the build cache for what has not changed.
	_, err := repo.Output(tree.Command("go", slices.Concat([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", dir + "/"}, args)...))
	return err
}

func (c comparison) bothPrograms() (oldDir, newDir string, err error) {
	if oldDir, err = c.oldPrograms(); err != nil {
		return "", "", err
	}
	newDir, err = c.newPrograms()
	return oldDir, newDir, err
}

func (c comparison) commandLines() error {
	oldDir, newDir, err := c.bothPrograms()
	if err != nil {
		return err
	}
	var breaks []error
	for _, program := range programs {
		name := filepath.Base(program)
		breaks = append(breaks, compat.CommandLine(filepath.Join(oldDir, name), filepath.Join(newDir, name)))
	}
	return errors.Join(breaks...)
}

// storedFormats leaves the work to tests in the client's module, which can reach its internal packages.
func (c comparison) storedFormats() error {
	oldDir, newDir, err := c.bothPrograms()
	if err != nil {
		return err
	}
	_, err = repo.Output(c.checkout.Command("go", "test", "-trimpath", "-count=1", "./client/provider/internal/stored", "-old="+oldDir, "-new="+newDir))
	return err
}
