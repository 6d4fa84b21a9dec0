//go:build linux && !race

package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// cost is what some work took of both sides. Processor time hardly depends on what else the machine does.
type cost struct {
	cpu                  time.Duration
	clientMiB, serverMiB float64
}

func ownCPU() time.Duration {
	var used unix.Timespec
	must(0, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used))
	return time.Duration(used.Nano())
}

func (s *server) measure(work func() error) cost {
	cpu := func() time.Duration { return s.cpu() + ownCPU() }
	debug.FreeOSMemory()
	check(s.t, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // forgets the peak so far
	before := cpu()
	check(s.t, work())
	return cost{cpu() - before, must(testbed.ProcessMiB(os.Getpid(), "status", "VmHWM")), s.mib("VmHWM")}
}

// meanCost repeats quick work, whose single time can be off by half.
func meanCost(work func() cost) cost {
	var total cost
	runs := 0
	for enough := size(0, 8*time.Second); runs == 0 || total.cpu < enough; runs++ {
		once := work()
		total = cost{total.cpu + once.cpu, total.clientMiB + once.clientMiB, total.serverMiB + once.serverMiB}
	}
	return cost{total.cpu / time.Duration(runs), total.clientMiB / float64(runs), total.serverMiB / float64(runs)}
}

// tenfold measures some work at the usual size, and at ten times that.
func tenfold(t *testing.T, name string, usual int64, at func(t *testing.T, size int64) cost) {
	t.Run(name, func(t *testing.T) {
		small := meanCost(func() cost { return at(t, usual) })
		large := meanCost(func() cost { return at(t, 10*usual) })
		growth := float64(large.cpu) / float64(small.cpu)
		t.Logf("%s: time grew %.1f times, the client from %.0f to %.0f MiB, the server from %.0f to %.0f MiB",
			name, growth, small.clientMiB, large.clientMiB, small.serverMiB, large.serverMiB)
		if *full && (growth > 15 || large.clientMiB > 1.5*small.clientMiB || large.serverMiB > 1.5*small.serverMiB) {
			t.Error("want at most 15 times the time, and 1.5 times the memory")
		}
	})
}

type counter int64

func (c *counter) Write(data []byte) (int, error) {
	*c += counter(len(data))
	return len(data), nil
}

type zeros struct{}

func (zeros) Read(to []byte) (int, error) {
	clear(to)
	return len(to), nil
}

// The streams come from a file with holes and go to a pipe, so they take no disk.
func TestLongStreams(t *testing.T) {
	for name, move := range map[string]func(ctx context.Context, sb *client.Sandbox, size int64) (moved counter, err error){
		"stdout": func(ctx context.Context, sb *client.Sandbox, size int64) (moved counter, err error) {
			cmd := sb.Command(ctx, "cat", "holes")
			cmd.Stdout = &moved
			err = cmd.Run()
			return moved, err
		},
		"stdin": func(ctx context.Context, sb *client.Sandbox, size int64) (moved counter, err error) {
			result, err := sb.Shell(ctx, "wc -c", client.WithStdin(io.LimitReader(zeros{}, size)))
			_, scanErr := fmt.Sscan(string(result.Stdout), &moved)
			return moved, errors.Join(err, scanErr)
		},
		"download": func(ctx context.Context, sb *client.Sandbox, size int64) (moved counter, err error) {
			file := must(sb.Files().Open(ctx, "holes"))
			_, err = io.Copy(&moved, file)
			return moved, errors.Join(err, file.Close())
		},
		"upload": func(ctx context.Context, sb *client.Sandbox, size int64) (moved counter, err error) {
			cmd := sb.Command(ctx, "sh", "-c", "mkfifo pipe; exec 3<>pipe 4<pipe; wc -c <&4 3>&- & echo open; read _; exec 3>&-; wait")
			done, said := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
			must(0, cmd.Start())
			must(fmt.Fscanln(said, new(string)))
			must(0, sb.Files().Write(ctx, "pipe", io.LimitReader(zeros{}, size)))
			must(0, done.Close())
			_, err = fmt.Fscanln(said, &moved)
			return moved, errors.Join(err, cmd.Wait())
		},
	} {
		tenfold(t, name, size[int64](8<<20, 1<<30), func(t *testing.T, size int64) cost {
			s := newServer(t, smallDisk(t, "size=1m"))
			holes := filepath.Join(s.dir, "holes")
			check(t, os.WriteFile(holes, nil, 0o644))
			check(t, os.Truncate(holes, size))
			return s.measure(func() error {
				moved, err := move(t.Context(), s.Sandbox, size)
				if err == nil && int64(moved) != size {
					return fmt.Errorf("%d of %d bytes came", moved, size)
				}
				return err
			})
		})
	}
}

func TestLargeTree(t *testing.T) {
	// One file in ten has content, which keeps the file system small.
	content := func(path string) []byte {
		if name := filepath.Base(path); strings.HasSuffix(name, "0") {
			return []byte(name)
		}
		return nil
	}
	tenfold(t, "up and down", size[int64](200, 10_000), func(t *testing.T, count int64) cost {
		s, ctx := newServer(t, smallDisk(t, "size=128m,nr_inodes=400000")), t.Context()
		source, back := filepath.Join(s.dir, "source"), filepath.Join(s.dir, "back")
		for n := range count {
			path := filepath.Join(source, fmt.Sprint(n/1000), fmt.Sprint(n/20), fmt.Sprint(n))
			check(t, os.MkdirAll(filepath.Dir(path), 0o755))
			check(t, os.WriteFile(path, content(path), 0o644))
		}
		spent := s.measure(func() error {
			if err := s.Files().Upload(ctx, source, "there"); err != nil {
				return err
			}
			if err := s.Files().Download(ctx, "there", back); err != nil {
				return err
			}
			return s.Files().Remove(ctx, "there")
		})
		check(t, filepath.WalkDir(back, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			count--
			return same(path, must(os.ReadFile(path)), content(path))
		}))
		if count != 0 {
			t.Errorf("%d files are missing", count)
		}
		return spent
	})
}
