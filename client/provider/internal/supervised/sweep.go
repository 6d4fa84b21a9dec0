package supervised

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// sweepSample is how many directories of each kind a create looks at, which keeps its
// cost level however many there are.
const sweepSample = 64

// nextSweeps has, for each crowded state directory, the time.Time at which a create is to sweep it again.
var nextSweeps sync.Map

// sweepNowAndThen is a create's sweep. Merely listing 2,000 sandboxes adds a tenth to a create,
// so where they fill a sample, creates sweep only once a second.
func (p *Provider) sweepNowAndThen(ctx context.Context, now time.Time, spare string) {
	if next, isCrowded := nextSweeps.Load(p.state); isCrowded && now.Before(next.(time.Time)) {
		return
	}
	if p.sweep(ctx, sweepSample, spare) == sweepSample {
		nextSweeps.Store(p.state, now.Add(time.Second))
	}
}

// sweep clears what crashes have left, looking at no fewer than count directories of
// each kind, but not at the sandbox spare. What it cannot clear now waits for the next time.
// It returns how many sandboxes it has looked at.
func (p *Provider) sweep(ctx context.Context, count int, spare string) (looked int) {
	var dead []string
	sandboxes := sample(p.state.Sandboxes(), count)
	for _, id := range sandboxes {
		if id != spare && abandoned(p.dir(id)) && !p.outlivesSupervisor(id) {
			dead = append(dead, p.dir(id))
		}
	}
	for _, parent := range []string{p.state.Snapshots(), p.state.Volumes()} {
		for _, id := range sample(parent, count) {
			if dir := filepath.Join(parent, id); isUnfinished(dir) {
				dead = append(dead, dir)
			}
		}
	}
	for batch := range slices.Chunk(dead, 256) {
		_ = p.remove(ctx, batch...)
	}
	return len(sandboxes)
}

// isUnfinished reports whether a snapshot or a volume has no manifest, and nobody is at it.
func isUnfinished(dir string) bool {
	if _, err := os.Lstat(filepath.Join(dir, control.ManifestFile)); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	held, err := localstate.Seize(dir)
	if err == nil {
		localstate.Release(held)
	}
	return err == nil
}

func sample(dir string, count int) []string {
	known, _ := readIDs(dir)
	if count = max(count, sweepSample); len(known) <= count {
		return known
	}
	first := rand.IntN(len(known))
	return slices.Concat(known[first:], known[:first])[:count]
}

func listIDs(dir string) ([]string, error) {
	known, err := readIDs(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, contract.ErrProvider.Errorf("read abx's state: %w", err)
	}
	slices.Sort(known)
	return known, nil
}

// readIDs returns them in no order. Every create calls it, and there may be thousands.
func readIDs(dir string) ([]string, error) {
	listing, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer listing.Close()
	names, err := listing.Readdirnames(0)
	return slices.DeleteFunc(names, func(name string) bool { return !ids.Valid(name) }), err
}

// abandoned reports whether a sandbox's directory is there with no supervisor.
func abandoned(dir string) bool { return probe(dir) == nil }

// isSupervised is not the opposite of abandoned: a directory that has just gone is neither.
func isSupervised(dir string) bool {
	err := probe(dir)
	return err != nil && !errors.Is(err, fs.ErrNotExist)
}

func probe(dir string) error {
	held, err := localstate.Share(dir)
	if err == nil {
		localstate.Release(held)
	}
	return err
}

// remove has the server binary remove those of the directories that are not in use. It
// alone knows what a sandbox leaves, cgroups included.
func (p *Provider) remove(ctx context.Context, dirs ...string) error {
	server, err := serverbin.Find(p.server)
	if err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, server, append([]string{control.SweepArg}, dirs...)...).CombinedOutput()
	if err != nil {
		return contract.ErrProvider.Errorf("clear away %s: %w: %s", filepath.Dir(dirs[0]), err, bytes.TrimSpace(output))
	}
	return nil
}
