package layer

import (
	"context"
	"os"
	"runtime"

	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
)

// Save makes the directory target a layer that has, over image, the effect of changes
// lying over below. below and image may be "". It copies changes, and shares the files of below.
func Save(ctx context.Context, ids idmap.Map, target, changes, below, image string) error {
	if err := makeTarget(ids, target); err != nil {
		return err
	}
	j := saveJob
	if ids.HasAccounts() {
		j = saveWithOwnersJob
	}
	_, err := j.run(ctx, ids, target, changes, below, image)
	return err
}

// SaveWhole is [Save] for a sandbox whose root is a whole tree, and not changes over an image.
func SaveWhole(ctx context.Context, ids idmap.Map, target, root, image string) error {
	if err := Save(ctx, ids, target, root, "", ""); err != nil {
		return err
	}
	_, err := maskJob.run(ctx, ids, target, image)
	return err
}

func makeTarget(ids idmap.Map, target string) error {
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	return os.Chown(target, ids.Users.Host, ids.Groups.Host)
}

var (
	saveJob           = job{name: "__abx-save", work: merging(tree.Merger{})}
	saveWithOwnersJob = job{name: "__abx-save-owners", work: merging(tree.Merger{KeepsOwners: true})}
	maskJob           = job{name: "__abx-mask", work: func(files []int) (int64, error) { return 0, tree.Mask(files[0], files[1]) }}
)

// maxCopiers is about as many as a file system gains from.
const maxCopiers = 8

func merging(m tree.Merger) func(files []int) (int64, error) {
	m.Copiers = min(runtime.NumCPU(), maxCopiers)
	return func(files []int) (int64, error) { return 0, m.Merge(files[0], files[1], files[2], files[3]) }
}
