package supervised

import (
	"cmp"
	"context"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/controlclient"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	baseTemplate = "base"

	// interpreterTemplate is the same system, since every sandbox has the interpreter service.
	interpreterTemplate = "code-interpreter-v1"
	maxMounts           = 128
)

// blueprint is a description, and the locks on what it starts from.
type blueprint struct {
	*controlv1.LocalLaunch
	holds []*os.File
	// imageUser is the USER of the image, or "".
	imageUser string
}

func (b *blueprint) release() {
	for _, held := range b.holds {
		localstate.Release(held)
	}
}

// draw turns a spec into a description that lacks only its id and directory. The caller
// releases b, even after an error.
func (p *Provider) draw(ctx context.Context, b *blueprint, spec provider.Spec) (err error) {
	uid, gid := localstate.Owner()
	b.LocalLaunch = &controlv1.LocalLaunch{
		HostUid: uint32(uid), HostGid: uint32(gid), Nested: spec.Nested, Hidden: p.hidden(), Lifecycle: toLifecycle(spec),
		Labels: &controlv1.Labels{Template: spec.Template, Image: spec.Image, Metadata: spec.Metadata},
	}
	if b.Network, err = launch.Network(spec.Network); err != nil {
		return err
	}
	if b.Mounts, err = p.toMounts(spec.Mounts); err != nil {
		return err
	}
	if err := p.mountVolumes(ctx, b, spec.Volumes); err != nil {
		return err
	}
	if b.Secrets, err = launch.Secrets(spec.Secrets); err != nil {
		return err
	}
	if err := p.chooseBase(ctx, b, &spec); err != nil {
		return err
	}
	if vm := p.kind.VM; vm != nil {
		spec.Accounts = true
		if spec.Resources, err = vm.Size(spec.Resources); err != nil {
			return err
		}
	}
	if b.Limits, err = toLimits(spec.Resources); err != nil {
		return err
	}
	// Described last, so that pulling an image takes nothing from the lifetime.
	if b.Launch, err = launch.Describe(spec); err != nil {
		return err
	}
	b.Launch.Accounts = spec.Accounts
	if err := checkNesting(spec, b.Mounts); err != nil {
		return err
	}
	if err := p.ensureOwners(ctx, b, spec); err != nil {
		return err
	}
	if err := chooseAccount(b.LocalLaunch, b.imageUser); err != nil || p.kind.VM == nil {
		return err
	}
	if b.Microvm, err = p.kind.VM.Describe(ctx, b.ImageDir, spec.Progress); err != nil {
		return err
	}
	b.Launch.Deadline, err = controlclient.DeadlineAfter(cmp.Or(spec.Lifetime, provider.DefaultLifetime)) // a disk may have been made
	return err
}

// checkNesting refuses the one combination in which a set-id file could reach the host. A sandbox
// with a writable mount cannot make one, but by mounting an overlay it could copy one that it has.
func checkNesting(spec provider.Spec, mounts []*controlv1.Mount) error {
	writes := slices.ContainsFunc(mounts, (*controlv1.Mount).GetWritable)
	if spec.Nested && writes && (spec.Accounts || spec.Snapshot != "") {
		return contract.ErrFeatureNotSupported.Errorf("a nested sandbox with accounts or from a snapshot could leave a set-id file in a writable mount").
			Suggest("Mount it read-only and download the results, or leave out --nested.")
	}
	return nil
}

// ensureOwners fetches an image again if the sandbox needs its files' owners, and an earlier
// release has unpacked it without them.
func (p *Provider) ensureOwners(ctx context.Context, b *blueprint, spec provider.Spec) error {
	if !spec.Accounts || spec.Image == "" {
		return nil
	}
	if _, err := os.Lstat(filepath.Join(b.ImageDir, control.OwnersFile)); err == nil {
		return nil
	}
	image, err := localstate.PullImage(ctx, p.root, spec.Image, spec.Progress)
	if err != nil {
		return err
	}
	b.holds = append(b.holds, image.Hold)
	if image.Dir() != b.ImageDir {
		return contract.ErrConflict.Errorf("%s had to be fetched again for its files' owners, and has changed since", spec.Image).Suggest("Create the sandbox again.")
	}
	return nil
}

// chooseBase holds the snapshot and the image, and fills in the defaults that they bring.
func (p *Provider) chooseBase(ctx context.Context, b *blueprint, spec *provider.Spec) error {
	var image *localstate.Image
	var err error
	switch {
	case spec.Snapshot != "" && spec.Image != "":
		return contract.ErrInvalidArgument.Errorf("a sandbox starts from an image or from a snapshot, not both")
	case spec.Snapshot != "":
		image, err = p.fromSnapshot(b, spec)
	case spec.Image != "" && localstate.OpenImage == nil:
		return contract.ErrFeatureNotSupported.Errorf("this program was built without support for images in %s sandboxes", p.kind.Name).
			Suggest(`Add: import _ "github.com/agent-sandbox-go/abx/client/image"`)
	case spec.Image != "":
		image, err = localstate.OpenImage(ctx, p.root, spec.Image, spec.Progress)
	case spec.Template != "" && spec.Template != baseTemplate && spec.Template != interpreterTemplate:
		return contract.ErrTemplateNotFound.Errorf("the %s provider has no template %q", p.kind.Name, spec.Template).
			Suggest("Build it with `abx template build`, or name an image.")
	}
	if image == nil {
		return err
	}
	b.holds, b.ImageDir = append(b.holds, image.Hold), image.Dir()
	if spec.Snapshot == "" {
		if err := templatespec.ApplyLabels(spec, image.Labels); err != nil {
			return err
		}
	}
	b.imageUser = image.User
	runsAsImageUser := image.User != "" && spec.User == ""
	env := map[string]string{}
	for _, entry := range image.Env {
		// An image's HOME is that of the user it was built for.
		if name, value, ok := strings.Cut(entry, "="); ok && (name != "HOME" || runsAsImageUser) {
			env[name] = value
		}
	}
	maps.Copy(env, spec.Env)
	spec.Env = env
	if image.Workdir != "/" {
		spec.Workdir = cmp.Or(spec.Workdir, image.Workdir)
	}
	return nil
}

// isName reports whether s is an identifier that may also have the extra characters.
func isName(s, extra string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	return s != "" && strings.Contains(letters, s[:1]) && strings.Trim(s, letters+"0123456789"+extra) == ""
}

// hidden lists what must stay out of view even if it lies in a system directory.
func (p *Provider) hidden() []string {
	userHome, _ := os.UserHomeDir()
	var dirs []string
	for _, dir := range []string{filepath.Dir(string(p.root)), userHome} {
		// System accounts have homes such as /usr/sbin, which hold programs and no secrets.
		if actual, err := filepath.EvalSymlinks(dir); err == nil && strings.Count(actual, "/") > 2 {
			dirs = append(dirs, actual)
		}
	}
	return append(dirs, p.actualRoot(), control.EndedEventsDir(filepath.Join(p.actualRoot(), "sandboxes", "any")))
}

func (p *Provider) actualRoot() string {
	actual, _ := filepath.EvalSymlinks(string(p.root))
	return cmp.Or(actual, string(p.root))
}

func toLimits(r provider.Resources) (*controlv1.Limits, error) {
	outside := func(value, least, most float64) bool {
		return value != 0 && (value < least || value > most || math.IsNaN(value))
	}
	switch {
	case r == provider.Resources{}:
		return nil, nil
	case outside(float64(r.DiskMiB), 1, 1<<30):
		return nil, contract.ErrInvalidArgument.Errorf("a disk of %d MiB is out of range", r.DiskMiB)
	case outside(r.CPUs, 0.01, 4096), outside(float64(r.MemoryMiB), 4, 1<<30), outside(float64(r.Processes), 1, 1<<20):
		return nil, contract.ErrInvalidArgument.Errorf("a limit is out of range: %g CPUs, %d MiB, %d processes", r.CPUs, r.MemoryMiB, r.Processes).
			Suggest("Ask for 0.01 to 4096 CPUs, at least 4 MiB and 1 to 1048576 processes, or 0 for no limit.")
	}
	return &controlv1.Limits{Cpus: r.CPUs, MemoryMib: r.MemoryMiB, Processes: r.Processes, DiskMib: r.DiskMiB}, nil
}

func (p *Provider) toMounts(mounts []provider.Mount) ([]*controlv1.Mount, error) {
	if len(mounts) > maxMounts {
		return nil, contract.ErrInvalidArgument.Errorf("there are %d mounts, and the limit is %d", len(mounts), maxMounts)
	}
	var all []*controlv1.Mount
	for _, m := range mounts {
		source, err := filepath.Abs(m.Source)
		if err == nil {
			source, err = filepath.EvalSymlinks(source)
		}
		target, isTarget := mountTarget(m.Target)
		state := p.actualRoot()
		switch {
		case m.Source == "" || !isTarget:
			return nil, contract.ErrInvalidArgument.Errorf("cannot mount %q at %q", m.Source, m.Target).
				Suggest("Give a host directory, and an absolute path other than /, /proc, /dev and /sys.")
		case slices.ContainsFunc(all, func(other *controlv1.Mount) bool { return other.GetTarget() == target }):
			return nil, contract.ErrInvalidArgument.Errorf("there are two mounts at %s", target)
		case err != nil:
			return nil, contract.AsError(err).Suggest("Mount a directory that exists on the host.")
		case within(state, source) || within(source, state):
			return nil, contract.ErrInvalidArgument.Errorf("mounting %s would give the sandbox control of all others, through %s", source, state).
				Suggest("Mount a narrower directory, or move ABX_HOME out of it.")
		}
		all = append(all, &controlv1.Mount{Source: source, Target: target, Writable: m.Writable})
	}
	return all, nil
}

// mountTarget cleans a path inside a sandbox, and reports whether something may be mounted there.
func mountTarget(given string) (string, bool) {
	target := path.Clean(given)
	return target, path.IsAbs(target) && target != "/" && !isReserved(target) && !strings.ContainsRune(target, 0)
}

// isReserved reports whether a clean path inside a sandbox is on one of the mounts that abx makes.
func isReserved(name string) bool {
	return slices.ContainsFunc([]string{"/proc", "/dev", "/sys", "/.abx"}, func(dir string) bool { return within(name, dir) })
}

func within(name, dir string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}
