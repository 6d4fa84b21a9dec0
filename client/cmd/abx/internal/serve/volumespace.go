package serve

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/volumefs"
	"github.com/agent-sandbox-go/abx/contract"
)

// spaceFresh is how long a measure of a volume is trusted. Sandboxes change it unseen.
const spaceFresh = 5 * time.Second

// space is this copy's account of what one volume holds.
type space struct {
	limit int64

	mu       sync.Mutex
	measured time.Time
	// used is the last measure and what was added since. arriving is what writes in progress have sent.
	used, arriving int64
}

func (s *Service) spaceOf(volume store.Volume) *space {
	account, _ := s.volumeSpace.LoadOrStore(volume.ID, &space{limit: cmp.Or(s.MaxVolumeMiB, DefaultMaxVolumeMiB) << 20})
	return account.(*space)
}

func (a *space) errFull() error {
	return contract.ErrQuotaExceeded.Errorf("a volume may hold %d MiB", a.limit>>20).Suggest("Remove some of its files through the volume's API.")
}

// refresh measures the volume, unless that was done lately and has left room.
func (a *space) refresh(ctx context.Context, tree *volumefs.Tree) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.measured) < spaceFresh && a.used < a.limit {
		return nil
	}
	used, err := tree.Size(ctx)
	if err == nil {
		a.used, a.measured = used, time.Now()
	}
	return err
}

// forget makes the next write measure the volume.
func (a *space) forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.measured = time.Time{}
}

// charge is the space that one write has taken so far.
type charge struct {
	space *space
	bytes int64
}

func (c *charge) add(bytes int64) error {
	a := c.space
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.used+a.arriving+bytes > a.limit {
		a.measured = time.Time{} // files may have been replaced or removed
		return a.errFull()
	}
	a.arriving, c.bytes = a.arriving+bytes, c.bytes+bytes
	return nil
}

func (c *charge) settle(kept bool) {
	a := c.space
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.arriving -= c.bytes; kept {
		a.used += c.bytes
	}
}

// chargedReader fails once the volume is full.
type chargedReader struct {
	io.Reader
	charge *charge
}

func (r chargedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if refusal := r.charge.add(int64(n)); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// checkVolumeFits keeps a volume that sandboxes have filled past the limit from being mounted again.
func (s *Service) checkVolumeFits(ctx context.Context, volume store.Volume) error {
	tree, err := s.openVolume(ctx, volume)
	if err != nil {
		return err
	}
	defer tree.Close()
	account := s.spaceOf(volume)
	if err := account.refresh(ctx, tree); err != nil {
		return err
	}
	account.mu.Lock()
	defer account.mu.Unlock()
	if account.used > account.limit {
		return account.errFull()
	}
	return nil
}
