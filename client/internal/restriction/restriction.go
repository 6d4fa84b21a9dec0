// Package restriction tells whether a key that abx does not know was probably written to
// confine a sandbox. Ignoring such a key would leave the sandbox more open than its owner
// believes, so templates and settings treat it as an error, and other keys as warnings.
package restriction

import (
	"regexp"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract/typo"
)

var words = strings.Fields(`
	policy policies preset permissions restrict restrictions restricted security hardened locked readonly
	allow allowed allowlist whitelist deny denied denylist blacklist blocked blocklist forbid forbidden
	network networking internet egress firewall offline
	isolation isolate isolated runtime gvisor runsc kata seccomp apparmor selinux landlock privileged rootless
	limit limits resources quota memory mem ram cpu cpus vcpu vcpus cores disk processes pids`)

// Suspected reports whether a key, such as allowedHosts or docker.read_only, has a word of
// confinement in it, or one of the further words that the caller gives.
func Suspected(key string, further ...string) bool {
	known := slices.Concat(words, further)
	separated := regexp.MustCompile(`([a-z])([A-Z])`).ReplaceAllString(key, "${1}_$2")
	parts := strings.FieldsFunc(strings.ToLower(separated), func(r rune) bool { return r < 'a' || r > 'z' })
	for i, part := range parts {
		if slices.Contains(known, part) || i > 0 && slices.Contains(known, parts[i-1]+part) {
			return true
		}
		// Short words are one edit away from too many others.
		if len(part) > 4 && len(typo.Nearest(part, known)) > 5 {
			return true
		}
	}
	return false
}
