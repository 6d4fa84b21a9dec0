package builder

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/server/internal/identity"
)

// systemDirs hold the host's programs and libraries.
var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

// processorsDir is the one part of /sys that numerical libraries insist on.
const processorsDir = "/sys/devices/system/cpu"

// sharedEtcPatterns name what programs in systemDirs need from /etc. A star may end one.
// Files in which people keep credentials, such as pip.conf, npmrc and gitconfig, are left out.
var sharedEtcPatterns = []string{
	"alternatives", "ld.so.*", "ld-musl-*", "os-release", "debian_version", "localtime", "locale.alias",
	"protocols", "services", "mime.types", "magic", "terminfo", "inputrc", "shells", "fonts",
	"ca-certificates", "crypto-policies", "python3*", "java*", "perl", "R", "groff", "chromium.d", "ImageMagick-*",
	"matplotlibrc",
}

var sharedEtcFiles = []string{
	"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/pki/ca-trust", "/etc/pki/tls/certs",
	"/etc/pki/tls/cert.pem", "/etc/pki/tls/openssl.cnf", "/etc/maven/m2.conf", "/etc/maven/logging",
}

func sharedEtc() []string {
	paths := slices.Clone(sharedEtcFiles)
	etc, err := os.Open("/etc")
	if err != nil {
		return nil // a host without /etc has nothing to share
	}
	defer etc.Close()
	names, _ := etc.Readdirnames(0)
	for _, name := range names {
		if slices.ContainsFunc(sharedEtcPatterns, func(pattern string) bool {
			prefix, isPrefix := strings.CutSuffix(pattern, "*")
			return name == pattern || isPrefix && strings.HasPrefix(name, prefix)
		}) {
			paths = append(paths, "/etc/"+name)
		}
	}
	return paths
}

// writeEtc generates /etc beside the host's system, or adapts an image's.
func (r *rootFS) writeEtc() error {
	if r.HostSystem {
		return r.generateEtc()
	}
	if err := os.MkdirAll("/etc", 0o755); err != nil {
		return err
	}
	if err := r.identity().Write(); err != nil {
		return err
	}
	if r.HasAccounts {
		return nil
	}
	return configureApt()
}

// generatedEtc is what a sandbox without an image has in /etc, beside its identity.
var generatedEtc = map[string]string{
	"nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n",
	// The system's directories are read-only, so pip installs into the home by itself. Debian's
	// would refuse to, for the sake of a system that is here thrown away.
	"pip.conf": "[global]\nbreak-system-packages = true\n",
}

// generatedPAM lets root become any account, as su and runuser ask, and nobody else.
const generatedPAM = "auth sufficient pam_rootok.so\nauth required pam_deny.so\naccount required pam_permit.so\nsession required pam_permit.so\n"

// generateEtc makes /etc read-only, unless there are real accounts for root to manage in it.
func (r *rootFS) generateEtc() error {
	files := maps.Clone(generatedEtc)
	if r.HasAccounts {
		files["pam.d/other"] = generatedPAM
		files["login.defs"] = "USERGROUPS_ENAB yes\n" // useradd then gives each account a group, as distributions have it
		if err := os.MkdirAll("/etc/pam.d", 0o755); err != nil {
			return err
		}
	} else if err := mountTmpfs("/etc", "mode=755"); err != nil {
		return err
	}
	if err := r.identity().Write(); err != nil {
		return err
	}
	for name, content := range files {
		if _, err := os.Lstat("/etc/" + name); err == nil {
			continue // it came with a snapshot, and may have been changed
		}
		if err := os.WriteFile("/etc/"+name, []byte(content), 0o644); err != nil {
			return err
		}
	}
	if err := attach(append(r.etc, piece{target: "/etc/mtab", link: "/proc/mounts"})...); err != nil {
		return err
	}
	if r.HasAccounts {
		return nil
	}
	return seal("/etc")
}

func (r *rootFS) identity() identity.Identity {
	return identity.Identity{Hostname: r.Hostname, Account: r.Account, HasAccounts: r.HasAccounts, Nested: r.Nested}
}

// configureApt keeps apt from switching to its download user, whose id is not mapped.
func configureApt() error {
	const dir = "/etc/apt/apt.conf.d"
	if _, err := os.Stat(dir); err != nil {
		return nil //nolint:nilerr // The image has no apt.
	}
	return identity.ReplaceFile(dir+"/00abx", "APT::Sandbox::User \"root\";\n")
}
