package layer

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
)

// Size returns the disk space that a layer takes.
func Size(ctx context.Context, ids idmap.Map, dir string) (int64, error) {
	return measureJob.run(ctx, ids, dir)
}

var measureJob = job{name: "__abx-measure", work: func(files []int) (int64, error) { return measure(files[0], map[uint64]bool{}, 0) }}

// measure counts a file with several names once, by the inodes in counted.
func measure(dir int, counted map[uint64]bool, depth int) (size int64, err error) {
	err = tree.EachEntry(dir, func(name string, stat *unix.Stat_t) error {
		if !tree.IsDir(stat) || depth == tree.MaxDepth {
			if !counted[stat.Ino] {
				size += stat.Blocks * 512
			}
			if stat.Nlink > 1 {
				counted[stat.Ino] = true
			}
			return nil
		}
		sub, err := tree.OpenDir(dir, name)
		if err != nil {
			return nil //nolint:nilerr // The running sandbox has just replaced it.
		}
		defer unix.Close(sub)
		below, err := measure(sub, counted, depth+1)
		size += stat.Blocks*512 + below
		return err
	})
	return size, err
}
