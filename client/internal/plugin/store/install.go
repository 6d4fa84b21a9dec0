package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/contract"
)

// Request says what to install.
type Request struct {
	// Source is a directory, a git URL, OWNER/REPO on GitHub, or registry:ID. After a repository,
	// //DIR stands for Subdir.
	Source      string
	Ref, Subdir string
	// Digest, unless empty, is the one that the files must have.
	Digest string
	// Index is the URL or the path of the index in which registry:ID is looked up.
	Index string
	Link  bool
	// AllowInsecure allows http://, git:// and file://.
	AllowInsecure bool
}

// UpdateOf returns the request that fetches an installed plugin again.
func UpdateOf(receipt Receipt) Request {
	switch origin := receipt.Source; origin.Type {
	case "git":
		return Request{Source: origin.URL, Ref: origin.Ref, Subdir: origin.Subdir}
	case "registry":
		return Request{Source: indexPrefix + receipt.ID, Index: origin.URL}
	default:
		return Request{Source: origin.Path, Link: origin.Type == "link"}
	}
}

// Install fetches a plugin, shows it to approve, and puts it in place unless that returns an error.
// approve also gets the receipt of the plugin that it would replace, or nil.
func (s Store) Install(ctx context.Context, request Request, approve func(fetched *Plugin, present *Receipt) error) (*Plugin, error) {
	unlock, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	draft := filepath.Join(s.staging(), "plugin")
	if err := os.MkdirAll(draft, 0o700); err != nil {
		return nil, contract.AsError(err)
	}
	defer os.RemoveAll(s.staging())
	p, err := s.fetch(ctx, request, draft)
	if err != nil {
		return nil, err
	}
	var present *Receipt
	if s.Has(p.Receipt.ID) {
		receipt, _ := s.Receipt(p.Receipt.ID) // a damaged install can be replaced too
		present = &receipt
	}
	if err := errors.Join(s.checkVariables(p.Manifest), ctx.Err()); err != nil {
		return nil, contract.AsError(err)
	}
	if err := approve(p, present); err != nil {
		return nil, err
	}
	if err := s.putInPlace(draft, p.Receipt); err != nil {
		return nil, contract.ErrPluginInstall.Errorf("put the plugin in %s: %w", s.dir, err).Suggest("Stop the programs that use it, and try again.")
	}
	return s.Find(p.Receipt.ID)
}

func (s Store) staging() string { return filepath.Join(s.dir, ".staging") }

// trash holds a plugin for the moment between two renames.
func (s Store) trash() string { return filepath.Join(s.dir, ".trash") }

// lock also finishes or undoes what a killed install has left.
func (s Store) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(s.trash(), 0o700); err != nil {
		return nil, contract.AsError(err)
	}
	lock := flock.New(filepath.Join(s.dir, ".flock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, contract.AsError(err)
	}
	if err := errors.Join(s.emptyTrash(), os.RemoveAll(s.staging())); err != nil {
		return nil, contract.AsError(errors.Join(err, lock.Unlock()))
	}
	return func() { _ = lock.Unlock() }, nil // it ends with the process anyway
}

// emptyTrash puts back a plugin that nothing has replaced, and hands its data to one that has.
func (s Store) emptyTrash() error {
	entries, err := os.ReadDir(s.trash())
	for _, entry := range entries {
		old, place := filepath.Join(s.trash(), entry.Name()), filepath.Join(s.dir, entry.Name())
		if !s.Has(entry.Name()) {
			err = errors.Join(err, os.Rename(old, place))
			continue
		}
		if moveErr := os.Rename(filepath.Join(old, dataDir), filepath.Join(place, dataDir)); moveErr != nil && !errors.Is(moveErr, fs.ErrNotExist) {
			return moveErr
		}
		err = errors.Join(err, os.RemoveAll(old))
	}
	return err
}

func (s Store) putInPlace(draft string, receipt Receipt) error {
	encoded, err := json.MarshalIndent(receipt, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(draft, receiptFile), encoded, 0o600); err != nil {
		return err
	}
	place := filepath.Join(s.dir, receipt.ID)
	if s.Has(receipt.ID) {
		if err := os.Rename(place, filepath.Join(s.trash(), receipt.ID)); err != nil {
			return err
		}
	}
	return errors.Join(os.Rename(draft, place), s.emptyTrash())
}

// checkVariables refuses a plugin that would be given another's setting: the field api_key of
// the plugin my-cloud, and the field cloud_api_key of the plugin my, have one variable.
func (s Store) checkVariables(m *manifest.Manifest) error {
	prefix := manifest.Variable(m.Provider.ID, "")
	for _, id := range s.IDs() {
		other, err := s.Find(id)
		if err != nil || id == m.Provider.ID {
			continue
		}
		for field := range other.Manifest.Config.Fields {
			variable := manifest.Variable(id, field)
			if _, isShared := m.Config.Fields[strings.ToLower(strings.TrimPrefix(variable, prefix))]; isShared && strings.HasPrefix(variable, prefix) {
				return contract.ErrProviderConflict.Errorf("the plugin would read %s, which is a setting of the plugin %s", variable, id)
			}
		}
	}
	return nil
}

// Remove removes a plugin and its data. A linked directory stays where it is.
func (s Store) Remove(ctx context.Context, id string) error {
	if !s.Has(id) {
		_, err := s.Receipt(id)
		return err
	}
	unlock, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	// It goes at one stroke, so that half a plugin is never found.
	if err := errors.Join(os.Rename(filepath.Join(s.dir, id), s.staging()), os.RemoveAll(s.staging())); err != nil {
		return contract.ErrPluginInstall.Errorf("remove the plugin %s: %w", id, err).Suggest("Stop the programs that use it, and try again.")
	}
	return nil
}

func (s Store) fetch(ctx context.Context, request Request, draft string) (_ *Plugin, err error) {
	p := &Plugin{Dir: draft, Receipt: Receipt{Version: 1, InstalledAt: time.Now().UTC()}}
	r := &p.Receipt
	source := strings.TrimSpace(request.Source)
	info, statErr := os.Stat(source)
	switch isDir := statErr == nil && info.IsDir(); {
	case request.Link && !isDir, isDir && request.Ref != "":
		return nil, contract.ErrInvalidArgument.Errorf("--link is only for a directory, and --ref only for a repository")
	case isDir:
		r.Source, r.Trust = Origin{Type: "local"}, Local
		if r.Source.Path, err = filepath.Abs(filepath.Join(source, request.Subdir)); err == nil && !request.Link {
			err = copyDir(r.Source.Path, draft)
		} else {
			p.Dir, r.Source.Type, r.Trust = r.Source.Path, "link", Linked
		}
	case strings.HasPrefix(source, indexPrefix):
		r.Source, r.Trust, err = fetchListed(ctx, request, draft)
	default:
		r.Source, r.Trust, err = fetchRepository(ctx, request, filepath.Join(s.staging(), "git"), draft)
	}
	if _, isCoded := errors.AsType[*contract.Error](err); err != nil && !isCoded && ctx.Err() == nil {
		err = contract.ErrPluginInstall.Errorf("fetch the plugin: %w", err)
	}
	if err != nil {
		return nil, contract.AsError(err)
	}
	if p.Manifest, err = manifest.Read(p.Dir); err != nil {
		return nil, err
	}
	r.ID, r.Release, r.Consented = p.Manifest.Provider.ID, p.Manifest.Provider.Version, consentTo(p.Manifest)
	if listed, isListed := strings.CutPrefix(source, indexPrefix); isListed && listed != r.ID {
		return nil, contract.ErrPluginIntegrity.Errorf("the index's entry for %s leads to the plugin %s", listed, r.ID).Suggest("Report it to the index's keeper.")
	}
	return p, cmp.Or(p.Manifest.CheckHost(), p.pin(request.Digest))
}

func copyDir(from, to string) error { return walk(from, []string{".git"}, newTreeWriter(to).add) }

// pin notes the digest of the files, and compares it with the one that was asked for.
func (p *Plugin) pin(wanted string) (err error) {
	wanted = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(wanted)), "sha256:")
	if p.Receipt.Trust == Linked && wanted != "" {
		return contract.ErrInvalidArgument.Errorf("a linked plugin is never checked, so it cannot have a digest")
	}
	if p.Receipt.Trust == Linked {
		return nil
	}
	if p.Receipt.Digest, err = digestOf(p.Dir); err != nil || wanted == "" {
		return err
	}
	if wanted != p.Receipt.Digest {
		return contract.ErrPluginIntegrity.Errorf("the plugin's files have the digest %s, and not %s", p.Receipt.Digest, wanted).Suggest("Check the source and the digest.")
	}
	p.Receipt.Trust = Pinned
	return nil
}

func consentTo(m *manifest.Manifest) Consent {
	c := Consent{Runtime: m.Runtime.Command, Security: m.Security, Features: m.Features.Supported, Inherit: m.Core.Inherit}
	switch m.Runtime.Kind {
	case manifest.Node:
		c.Runtime = []string{"node", m.Runtime.Entry}
	case manifest.REST:
		c.Runtime = []string{"rest", cmp.Or(m.Endpoint.Derive[contract.ConfigSandboxBaseURL], m.Endpoint.BaseURL)}
	}
	for _, field := range m.Config.Fields {
		c.Variables = append(c.Variables, field.Env...)
	}
	slices.Sort(c.Variables)
	return c
}
