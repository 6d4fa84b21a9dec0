package namespaces

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"strconv"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
	"github.com/agent-sandbox-go/abx/server/internal/identity"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// account returns who runs the sandbox's commands.
func (s *sandbox) account() identity.Account {
	name := s.description.GetAccount()
	if own := s.description.GetImageAccount(); own != nil {
		return identity.Account{Name: name, UID: int(own.GetUid()), GID: int(own.GetGid()), Home: own.GetHome()}
	}
	return identity.Account{Name: name, UID: identity.UserID, GID: identity.UserID, Home: "/home/" + name}
}

// chooseIDs maps the sandbox's ids, and finds the image's files under that map.
func (s *sandbox) chooseIDs(ctx context.Context) (err error) {
	d := s.description
	hostUID, hostGID := int(d.GetHostUid()), int(d.GetHostGid())
	if !d.GetLaunch().GetAccounts() {
		s.ids.Users = idmap.Range{Inside: s.account().UID, Host: hostUID}
		s.ids.Groups = idmap.Range{Inside: s.account().GID, Host: hostGID}
		s.image = treeIn(d.GetImageDir())
		return nil
	}
	creator := strconv.Itoa(os.Geteuid())
	if me, err := user.Current(); err == nil {
		creator = me.Username
	}
	if s.ids, err = idmap.WithAccounts(creator, hostUID, hostGID); err != nil {
		return err
	}
	if dir := d.GetSnapshotDir(); dir != "" {
		saved, err := idmap.ReadNote(dir)
		if err != nil {
			return err
		}
		if saved != s.ids {
			return contract.ErrConflict.Errorf("the snapshot's files belong to the subordinate ids from %d, and %s now has those from %d",
				saved.Users.Subordinate, creator, s.ids.Users.Subordinate).Suggest("Put the earlier range first in /etc/subuid and /etc/subgid.")
		}
	}
	if err := s.ids.WriteNote(d.GetDir()); err != nil {
		return err
	}
	if err := s.noteIDsInVolumes(); err != nil {
		return err
	}
	if d.GetImageDir() != "" {
		s.image, err = layer.WithOwners(ctx, s.ids, d.GetImageDir())
	}
	return err
}

// noteIDsInVolumes lets whoever deletes a volume remove the files of this sandbox's other accounts.
func (s *sandbox) noteIDsInVolumes() error {
	for _, m := range s.description.GetMounts() {
		if m.GetVolumeDir() == "" || !m.GetWritable() {
			continue
		}
		err := s.ids.WriteNote(m.GetVolumeDir())
		// Another sandbox may have written the same at this moment.
		if noted, _ := idmap.ReadNote(m.GetVolumeDir()); err != nil && noted != s.ids {
			return err
		}
	}
	return nil
}

func (s *sandbox) newPlan(config machine.Config) builder.Plan {
	d, account := s.description, s.account()
	plan := builder.Plan{
		Dir: d.GetDir(), HostSystem: s.image == "", Hidden: d.GetHidden(),
		HasAccounts: s.ids.HasAccounts(), Shifted: s.ids.Shifted(), Nested: d.GetNested(), DiskBytes: d.GetLimits().GetDiskMib() << 20,
		Hostname: d.GetId(), Account: account, WorkDir: d.GetLaunch().GetWorkdir(), RuntimeFiles: config.RuntimeFiles(),
		Args: []string{"serve"},
		// The sandbox's own variables are for its commands. GODEBUG and the like must not steer the server.
		Env: []string{control.LaunchEnv + "=" + control.FromSocket + strconv.Itoa(layout.StarterFD), "PATH=" + s.searchPath(), "LANG=C.UTF-8"},
	}
	if s.ids.HasAccounts() {
		plan.Env = append(plan.Env, "HOME=/root", "USER=root")
	} else {
		plan.Env = append(plan.Env, "HOME="+account.Home, "USER="+account.Name)
	}
	for _, m := range d.GetMounts() {
		plan.Mounts = append(plan.Mounts, builder.Mount{Source: m.GetSource(), Target: m.GetTarget(), Writable: m.GetWritable()})
	}
	for _, tree := range []string{treeIn(d.GetSnapshotDir()), s.image} {
		if tree != "" {
			plan.Layers = append(plan.Layers, tree)
		}
	}
	return plan
}

// localPrefix is where pip and npm install when the system's directories are read-only.
func (s *sandbox) localPrefix() string {
	if s.description.GetLaunch().GetUser() == "root" {
		return "/root/.local"
	}
	return s.account().Home + "/.local"
}

func (s *sandbox) searchPath() string {
	path, set := s.description.GetLaunch().GetEnv()["PATH"]
	if !set {
		path = layout.UsualPath + ":" + s.localPrefix() + "/bin"
	}
	return path + ":" + layout.BinDir
}

// completeEnv adds to the commands' variables what this kind of machine needs.
func (s *sandbox) completeEnv(env map[string]string) {
	if _, set := env["PATH"]; set {
		env["PATH"] = s.searchPath()
	}
	if s.image == "" && env["npm_config_prefix"] == "" {
		env["NPM_CONFIG_PREFIX"] = cmp.Or(env["NPM_CONFIG_PREFIX"], s.localPrefix())
	}
}
