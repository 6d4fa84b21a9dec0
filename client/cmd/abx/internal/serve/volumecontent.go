package serve

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/volumefs"
	"github.com/agent-sandbox-go/abx/contract"
)

// The routes to a volume's files take that volume's token, and no key. As a sandbox's token
// does, it names the key that it was given to, and ends with it.

type contentRoute struct {
	pattern string
	handle  func(*contentRequest) error
}

func contentRoutes() []contentRoute {
	return []contentRoute{
		{"GET /volumecontent/{volume}/path", (*contentRequest).stat},
		{"PATCH /volumecontent/{volume}/path", (*contentRequest).change},
		{"DELETE /volumecontent/{volume}/path", (*contentRequest).remove},
		{"GET /volumecontent/{volume}/dir", (*contentRequest).list},
		{"POST /volumecontent/{volume}/dir", (*contentRequest).makeDir},
		{"GET /volumecontent/{volume}/file", (*contentRequest).download},
		{"PUT /volumecontent/{volume}/file", (*contentRequest).upload},
	}
}

// contentRequest is a call on one path of a volume.
type contentRequest struct {
	request
	query url.Values
	path  string
	tree  *volumefs.Tree
	space *space
}

func (s *Service) volumeToken(volumeID, keyID string) string {
	return keyID + "." + proof(s.uploadSecret, "volume "+volumeID+" "+keyID)
}

func (s *Service) mountVolumeContent() {
	for _, route := range contentRoutes() {
		s.mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := s.serveContent(w, r, route.handle); err != nil {
				s.fail(w, statusOf(err), err, "")
			}
		})
	}
}

func (s *Service) serveContent(w http.ResponseWriter, r *http.Request, handle func(*contentRequest) error) error {
	volume, life, err := s.admitToVolume(r)
	if err != nil {
		return err
	}
	// A transfer in progress ends with the key too.
	controller := http.NewResponseController(w)
	ctx, cut := context.WithCancel(r.Context())
	defer cut()
	defer context.AfterFunc(life, func() {
		cut()
		_ = controller.SetWriteDeadline(time.Now()) // every connection of ours has deadlines
	})()
	tree, err := s.openVolume(ctx, volume)
	if err != nil {
		return err
	}
	defer tree.Close()
	query := r.URL.Query()
	if path := query.Get("path"); path == "" || !isText(path) {
		return contract.ErrInvalidArgument.Errorf("the query needs a path, which is UTF-8 text without NUL")
	}
	return handle(&contentRequest{request{Request: r.WithContext(ctx), w: w}, query, query.Get("path"), tree, s.spaceOf(volume)})
}

// admitToVolume also returns a context that ends when the token's key is revoked.
func (s *Service) admitToVolume(r *http.Request) (_ store.Volume, life context.Context, err error) {
	refusal := error(contract.ErrUnauthorized.Errorf("the volume's token is missing or wrong, or its key was revoked").Suggest("Connect to the volume again."))
	_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	keyID, _, _ := strings.Cut(token, ".")
	id := r.PathValue("volume")
	if !sameSecret(token, s.volumeToken(id, keyID)) {
		return store.Volume{}, nil, refusal
	}
	volume, err := s.Store.Volume(r.Context(), id)
	if volume == nil {
		return store.Volume{}, nil, cmp.Or(err, volumeNotFound(id))
	}
	if keyID != "" {
		life, err = s.keys.lifeOf(r.Context(), keyID)
	} else if s.keys.isConfigured(volume.TeamID) {
		life = context.Background()
	}
	if life == nil {
		return store.Volume{}, nil, cmp.Or(err, refusal)
	}
	return *volume, life, nil
}

func (s *Service) openVolume(ctx context.Context, volume store.Volume) (*volumefs.Tree, error) {
	keeper, err := s.volumeKeeper()
	if err != nil {
		return nil, err
	}
	kept, err := keeper.Volume(ctx, providersName(volume))
	if errors.Is(err, contract.ErrResourceNotFound) {
		return nil, contract.ErrResourceNotFound.Errorf("the files of the volume %q are not on this machine", volume.Name).Suggest("Delete it, and create it again.")
	} else if err != nil {
		return nil, err
	}
	return volumefs.Open(kept.Dir)
}

// number returns nil for a parameter that is absent.
func (r *contentRequest) number(name string) (*uint32, error) {
	if !r.query.Has(name) {
		return nil, nil
	}
	number, err := strconv.ParseUint(r.query.Get(name), 10, 32)
	if err != nil {
		return nil, contract.ErrInvalidArgument.Errorf("%s must be a whole number in decimal", name)
	}
	return new(uint32(number)), nil
}

// write runs a call that adds an entry, within the volume's limit.
func (r *contentRequest) write(entries int, do func(_ volumefs.Attributes, force bool, _ *charge) error) error {
	uid, uidErr := r.number("uid")
	gid, gidErr := r.number("gid")
	mode, modeErr := r.number("mode")
	force, forceErr := strconv.ParseBool(cmp.Or(r.query.Get("force"), "false"))
	if forceErr != nil {
		forceErr = contract.ErrInvalidArgument.Errorf("force is true or false")
	}
	if err := cmp.Or(uidErr, gidErr, modeErr, forceErr, r.space.refresh(r.Context(), r.tree)); err != nil {
		return err
	}
	taken := &charge{space: r.space}
	err := taken.add(int64(entries) * volumefs.EntryBytes)
	if err == nil {
		err = do(volumefs.Attributes{UID: uid, GID: gid, Mode: mode}, force, taken)
	}
	if taken.settle(err == nil); err != nil {
		return err
	}
	return r.replyEntry(http.StatusCreated)
}

func (r *contentRequest) replyEntry(status int) error {
	entry, err := r.tree.Stat(r.path)
	if err != nil {
		return err
	}
	return r.reply(status, entry)
}

func (r *contentRequest) stat() error { return r.replyEntry(http.StatusOK) }

func (r *contentRequest) change() error {
	var attributes volumefs.Attributes
	if err := cmp.Or(r.read(), r.decode(&attributes)); err != nil {
		return err
	}
	if err := r.tree.Change(r.path, attributes); err != nil {
		return err
	}
	return r.replyEntry(http.StatusOK)
}

func (r *contentRequest) remove() error {
	defer r.space.forget()
	if err := r.tree.Remove(r.path); err != nil {
		return err
	}
	return r.reply(http.StatusNoContent, nil)
}

func (r *contentRequest) list() error {
	depth, err := r.number("depth")
	if err != nil {
		return err
	}
	entries, err := r.tree.List(r.path, *cmp.Or(depth, new(uint32(1))))
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, entries)
}

func (r *contentRequest) makeDir() error {
	return r.write(max(1, strings.Count(r.path, "/")), func(attributes volumefs.Attributes, force bool, _ *charge) error {
		return r.tree.MakeDir(r.path, attributes, force)
	})
}

func (r *contentRequest) upload() error {
	return r.write(1, func(attributes volumefs.Attributes, force bool, taken *charge) error {
		if r.ContentLength > r.space.limit {
			return r.space.errFull()
		}
		body := impatientReader{r.Body, http.NewResponseController(r.w)}
		return r.tree.Write(r.Context(), r.path, chargedReader{body, taken}, attributes, force)
	})
}

func (r *contentRequest) download() error {
	file, err := r.tree.Read(r.path)
	if err != nil {
		return err
	}
	defer file.Close()
	// A sandbox may have written it, so no browser may take it for a page of this service.
	r.w.Header().Set("Content-Type", "application/octet-stream")
	r.w.Header().Set("X-Content-Type-Options", "nosniff")
	http.ServeContent(r.w, r.Request, "", time.Time{}, file)
	return nil
}
