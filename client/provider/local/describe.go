package local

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

	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/launch"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	defaultAccount = "user"
	baseTemplate   = "base"

	// interpreterTemplate is the same system, since every sandbox has the interpreter service.
	interpreterTemplate = "code-interpreter-v1"
	maxMounts           = 128
)

// blueprint is a description, and the locks on what it starts from.
type blueprint struct {
	*controlv1.LocalLaunch
	holds []*os.File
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
		HostUid: uint32(uid), HostGid: uint32(gid), Network: toNetwork(spec.Network), Hidden: p.hidden(),
		Labels: &controlv1.Labels{Template: spec.Template, Image: spec.Image, Metadata: spec.Metadata},
	}
	if b.Mounts, err = p.toMounts(spec.Mounts); err != nil {
		return err
	}
	if b.Secrets, err = toSecrets(spec.Secrets); err != nil {
		return err
	}
	if err := p.chooseBase(ctx, b, &spec); err != nil {
		return err
	}
	if b.Limits, err = toLimits(spec.Resources); err != nil {
		return err
	}
	// Described last, so that pulling an image takes nothing from the lifetime.
	if b.Launch, err = launch.Describe(spec); err != nil {
		return err
	}
	return chooseAccount(b.LocalLaunch)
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
		return contract.ErrFeatureNotSupported.Errorf("this program was built without support for images in local sandboxes").
			Suggest(`Add: import _ "github.com/agent-sandbox-go/abx/client/image"`)
	case spec.Image != "":
		image, err = localstate.OpenImage(ctx, p.root, spec.Image, spec.Progress)
	case spec.Template != "" && spec.Template != baseTemplate && spec.Template != interpreterTemplate:
		return contract.ErrTemplateNotFound.Errorf("the local provider has no template %q", spec.Template).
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
	env := map[string]string{}
	for _, entry := range image.Env {
		// An image's HOME is that of the user it was built for.
		if name, value, ok := strings.Cut(entry, "="); ok && name != "HOME" {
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

// chooseAccount names the one account that a sandbox has beside root.
func chooseAccount(d *controlv1.LocalLaunch) error {
	user := cmp.Or(d.Launch.GetUser(), defaultAccount)
	if !isName(user, "-.") || len(user) > 32 {
		return contract.ErrInvalidArgument.Errorf("%q is not a user name", user).
			Suggest("Give a name, not a number: a local sandbox has one account, which takes that name, and root.")
	}
	home := "/root"
	if d.Account = cmp.Or(d.GetAccount(), defaultAccount); user != "root" {
		d.Account, home = user, "/home/"+user
	}
	workdir := d.Launch.GetWorkdir()
	if !path.IsAbs(workdir) {
		workdir = path.Join(home, workdir)
	}
	d.Launch.User, d.Launch.Workdir = user, workdir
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
	return append(dirs, p.actualRoot())
}

func (p *Provider) actualRoot() string {
	actual, _ := filepath.EvalSymlinks(string(p.root))
	return cmp.Or(actual, string(p.root))
}

func toNetwork(network provider.Network) *controlv1.Network {
	return &controlv1.Network{Off: network.Off, Allow: network.Allow, Deny: network.Deny}
}

func toLimits(r provider.Resources) (*controlv1.Limits, error) {
	outside := func(value, least, most float64) bool {
		return value != 0 && (value < least || value > most || math.IsNaN(value))
	}
	switch {
	case r == provider.Resources{}:
		return nil, nil
	case r.DiskMiB != 0:
		return nil, contract.ErrFeatureNotSupported.Errorf("the local provider cannot limit disk space").
			Suggest("Leave it out, or put ABX_HOME on a file system of that size.")
	case outside(r.CPUs, 0.01, 4096), outside(float64(r.MemoryMiB), 4, 1<<30), outside(float64(r.Processes), 1, 1<<20):
		return nil, contract.ErrInvalidArgument.Errorf("a limit is out of range: %g CPUs, %d MiB, %d processes", r.CPUs, r.MemoryMiB, r.Processes).
			Suggest("Ask for 0.01 to 4096 CPUs, at least 4 MiB and 1 to 1048576 processes, or 0 for no limit.")
	}
	return &controlv1.Limits{Cpus: r.CPUs, MemoryMib: r.MemoryMiB, Processes: r.Processes}, nil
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
		target, state := path.Clean(m.Target), p.actualRoot()
		reserved := slices.ContainsFunc([]string{"/proc", "/dev", "/sys", "/.abx"}, func(dir string) bool { return within(target, dir) })
		switch {
		case m.Source == "" || !path.IsAbs(target) || target == "/" || reserved:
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

func within(name, dir string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

func toSecrets(secrets []provider.Secret) ([]*controlv1.Secret, error) {
	var all []*controlv1.Secret
	named := map[string]bool{}
	for i, s := range secrets {
		// The name is not repeated: it may be a value in the wrong field.
		if !isName(s.Name, "") || named[s.Name] {
			return nil, contract.ErrEnvInvalid.Errorf("the name of secret number %d is not a variable's, or is used twice", i+1)
		}
		named[s.Name] = true
		all = append(all, &controlv1.Secret{Name: s.Name, Value: s.Value, Hosts: s.Hosts})
	}
	return all, nil
}
