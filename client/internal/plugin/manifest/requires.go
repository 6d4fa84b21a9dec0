package manifest

import (
	"cmp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// HostVersion is what [compat] requires is judged against. Plugins name versions of the original's
// CLI there, and this is the one whose rules for plugins abx follows.
const HostVersion = "0.3.0"

// CheckHost refuses a plugin that does not run here.
func (m *Manifest) CheckHost() error {
	platform := cmp.Or(map[string]string{"windows": "win32"}[runtime.GOOS], runtime.GOOS)
	if platforms := m.Runtime.Platforms; len(platforms) > 0 && !slices.Contains(platforms, platform) {
		return contract.ErrPluginVersion.Errorf("the plugin %s runs on %s, and this is %s", m.Provider.ID, strings.Join(platforms, ", "), platform)
	}
	for clause := range strings.SplitSeq(m.Compat.Requires.CLI, ",") {
		holds, isValid := satisfies(HostVersion, strings.TrimSpace(clause))
		if !isValid {
			return invalid("[compat] requires has %q, which is not a comparison such as >=0.3", clause)
		}
		if !holds {
			return contract.ErrPluginVersion.Errorf("the plugin %s requires %s, and this abx hosts plugins as version %s", m.Provider.ID, m.Compat.Requires.CLI, HostVersion)
		}
	}
	return nil
}

func satisfies(version, clause string) (holds, isValid bool) {
	if clause == "" {
		return true, true
	}
	number := strings.TrimLeft(clause, "<>=!~")
	have, _ := parseVersion(version)
	want, parts := parseVersion(strings.TrimSpace(number))
	if parts == 0 {
		return false, false
	}
	order := slices.Compare(have[:], want[:])
	holds, isValid = map[string]bool{
		">=": order >= 0, "<=": order <= 0, ">": order > 0, "<": order < 0, "==": order == 0, "!=": order != 0,
		"~=": order >= 0 && slices.Equal(have[:parts-1], want[:parts-1]),
	}[clause[:len(clause)-len(number)]]
	return holds, isValid
}

// parseVersion also returns how many numbers there were, or 0 if the text is no version.
func parseVersion(text string) (version [3]int, parts int) {
	for part := range strings.SplitSeq(text, ".") {
		number, err := strconv.Atoi(part)
		if err != nil || parts == len(version) {
			return version, 0
		}
		version[parts] = number
		parts++
	}
	return version, parts
}
