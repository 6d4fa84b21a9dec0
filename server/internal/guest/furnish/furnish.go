// Package furnish adds to an image the few files that make it behave as its users expect:
// sudo on the PATH, and a PATH that survives a login shell.
//
// The files end up in snapshots. The links and the script do nothing outside a sandbox, and the
// entry for an installed sudo is written or removed again at each start. None is needed to run
// commands, so one that cannot be written is left out: the directory may be read-only, the disk
// full, or the server not root.
package furnish

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// linkDir comes before /usr/bin in nearly every PATH, and no package installs anything there.
const linkDir = "/usr/local/bin"

// LoginPathEnv names the variable from which a login shell gets its PATH back.
const LoginPathEnv = "ABX_LOGIN_PATH"

// loginScript runs after Debian's or Alpine's /etc/profile has replaced PATH. The directories
// that the profile has added stay, at the end.
const loginScript = `# Written by abx: a login shell keeps the PATH of the image.
if [ -n "${ABX_LOGIN_PATH-}" ]; then
	abx_rest=$PATH:
	PATH=$ABX_LOGIN_PATH
	while [ -n "$abx_rest" ]; do
		case :$PATH: in *:"${abx_rest%%:*}":*) ;; *) PATH=$PATH:${abx_rest%%:*} ;; esac
		abx_rest=${abx_rest#*:}
	done
	unset abx_rest
	export PATH
fi
`

// Link makes a program of this name the server's binary, unless the image has its own in that place.
func Link(name, server string) {
	if path := linkDir + "/" + name; isInImage(linkDir) && linkTarget(path) != server {
		Unlink(name)
		_ = os.Symlink(server, path)
	}
}

// Unlink removes what [Link] has left in a snapshot.
func Unlink(name string) {
	if path := linkDir + "/" + name; strings.HasPrefix(linkTarget(path), layout.RuntimeDir+"/") && isInImage(linkDir) {
		_ = os.Remove(path)
	}
}

func linkTarget(path string) string {
	target, _ := os.Readlink(path)
	return target
}

// PreferOwn returns a PATH on which the program of this name in ownDir is found. It differs from
// searchPath only if another would be found first, as when that PATH lacks /usr/local/bin.
func PreferOwn(name, searchPath, ownDir string) string {
	found, err := process.LookPath(name, searchPath, "")
	if err != nil {
		return searchPath
	}
	foundInfo, _ := os.Stat(found)
	ownInfo, _ := os.Stat(ownDir + "/" + name)
	if ownInfo == nil || os.SameFile(foundInfo, ownInfo) {
		return searchPath
	}
	dirs := strings.Split(searchPath, ":")
	at := slices.IndexFunc(dirs, func(dir string) bool { return dir+"/"+name == found })
	return strings.Join(slices.Insert(dirs, max(at, 0), ownDir), ":")
}

// KeepPathAtLogin makes login shells read [LoginPathEnv], and reports whether they will.
func KeepPathAtLogin() bool {
	if _, err := os.Stat("/etc/profile"); err != nil {
		return false
	}
	// It comes first, so that the image's own scripts can add to the PATH.
	return write("/etc/profile.d/00-abx-path.sh", loginScript, 0o644)
}

const sudoersFile = "/etc/sudoers.d/abx"

// GrantRealSudo lets an account use a set-id sudo, which may be installed later, without a
// password. The named variables survive it.
func GrantRealSudo(uid int, variables []string) {
	// Any other character might mean something to sudo.
	variables = slices.DeleteFunc(slices.Sorted(slices.Values(variables)), func(name string) bool {
		isPlain := strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_") == ""
		return !isPlain || slices.Contains([]string{"HOME", "USER", "LOGNAME", "PATH"}, name)
	})
	const text = "# Written by abx at each start.\nDefaults env_keep += \"ABX_* %s\"\n#%d ALL=(ALL:ALL) NOPASSWD: ALL\n"
	write(sudoersFile, fmt.Sprintf(text, strings.Join(variables, " "), uid), 0o440)
}

// RevokeRealSudo removes what [GrantRealSudo] has left in a snapshot.
func RevokeRealSudo() {
	if isInImage(filepath.Dir(sudoersFile)) {
		_ = os.Remove(sudoersFile)
	}
}

// write reports whether the file now has the content. It makes the file's own directory, and no other.
func write(path, content string, mode os.FileMode) bool {
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() == int64(len(content)) {
		if present, _ := os.ReadFile(path); string(present) == content {
			return true
		}
	}
	dir := filepath.Dir(path)
	if isInImage(filepath.Dir(dir)) {
		_ = os.Mkdir(dir, 0o755)
	}
	if !isInImage(dir) {
		return false
	}
	_ = os.Remove(path) // it may be a link
	if os.WriteFile(path, []byte(content), mode) != nil {
		_ = os.Remove(path) // half a script would break every login
		return false
	}
	return true
}

// isInImage reports whether a directory is on the root's own mount. Any other may be the host's.
func isInImage(dir string) bool {
	var root, inner unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, "/", 0, unix.STATX_MNT_ID, &root) != nil || unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &inner) != nil {
		return false
	}
	// Before Linux 5.8 there are no mount ids, and the device decides alone.
	return root.Mnt_id == inner.Mnt_id && root.Dev_major == inner.Dev_major && root.Dev_minor == inner.Dev_minor
}
