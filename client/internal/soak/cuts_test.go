//go:build linux && !race

package soak

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// noise is up to most bytes, which like their number follow from the seed.
func noise(seed, most int) []byte {
	random := rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)})
	data := make([]byte, 1+random.Uint64()%uint64(most))
	must(random.Read(data))
	return data
}

func same(what string, got, want []byte) error {
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%s: got %d bytes that differ from the %d that were due", what, len(got), len(want))
	}
	return nil
}

func TestCuts(t *testing.T) {
	h, ctx, shared := newHost(t, t.TempDir()), t.Context(), t.TempDir()
	proxy := testbed.NewProxy(t, h.provider)
	sb := must(must(client.New(client.Options{Provider: proxy})).Create(ctx, client.Spec{
		Workdir: "/shared", Mounts: []client.Mount{{Source: shared, Target: "/shared", Writable: true}},
	}))
	defer sb.Kill(ctx)
	file := filepath.Join(shared, "file")

	for _, c := range []struct {
		name string
		// About one chunk in this many is cut. A chunk is up to 32 KiB.
		rarity, bytes int
		work          func(data []byte) error
	}{
		{"commands", 4, 2000, func(data []byte) error {
			result, err := sb.Shell(ctx, fmt.Sprintf("echo -n %x | tee -a file; exit 7", data))
			if err == nil && result.ExitCode != 7 {
				err = fmt.Errorf("status %d", result.ExitCode)
			}
			written, readErr := os.ReadFile(file)
			want := fmt.Appendf(nil, "%x", data)
			return errors.Join(err, readErr, same("stdout", result.Stdout, want), same("one run's file", written, want))
		}},
		{"output", 16, 4 << 20, func(data []byte) error {
			check(t, os.WriteFile(file, data, 0o644))
			result, err := sb.Shell(ctx, "cat file >&2 & cat file; wait")
			return errors.Join(err, same("stdout", result.Stdout, data), same("stderr", result.Stderr, data))
		}},
		{"stdin", 16, 2 << 20, func(data []byte) error {
			result, err := sb.Shell(ctx, "cat", client.WithStdin(bytes.NewReader(data)))
			return errors.Join(err, same("stdout", result.Stdout, data))
		}},
		{"terminals", 16, 128 << 10, func(data []byte) error {
			terminal, err := sb.Terminal(ctx, client.TerminalOptions{Args: []string{"sh", "-c", fmt.Sprint("stty raw -echo; printf .; head -c ", len(data))}})
			if err != nil {
				return err
			}
			_, err = terminal.Read(make([]byte, 1))
			typed := make(chan error)
			go func() { _, err := terminal.Write(data); typed <- err }()
			shown, readErr := io.ReadAll(terminal)
			return errors.Join(err, readErr, <-typed, terminal.Wait(), same("the screen", shown, data))
		}},
		{"transfers", 16, 512 << 10, func(data []byte) error {
			if err := sb.Files().Write(ctx, "file", bytes.NewReader(data)); err != nil {
				return err
			}
			got, err := sb.Files().Read(ctx, "file")
			return errors.Join(err, same("the upload", must(os.ReadFile(file)), data), same("the download", got, data))
		}},
	} {
		var cuts atomic.Int64
		proxy.Judge(func(bool, []byte) testbed.Verdict {
			if rand.IntN(c.rarity) != 0 {
				return testbed.Pass
			}
			cuts.Add(1)
			return testbed.CutInside
		})
		rounds := 0
		for ; cuts.Load() < size[int64](20, 200); rounds++ {
			if err := errors.Join(c.work(noise(rounds, c.bytes)), os.RemoveAll(file), none(must(os.ReadDir(shared)))); err != nil {
				t.Fatalf("%s, round %d: %v", c.name, rounds, err)
			}
		}
		t.Logf("%s: %d cuts in %d rounds", c.name, cuts.Load(), rounds)
	}
}
