package cgroup

import (
	"os"
	"path/filepath"
	"strings"
)

// unifiedKey stands for the v2 hierarchy among the names of v1 controllers.
const unifiedKey = ""

// ownGroups returns this process's directory for each controller.
func ownGroups() (map[string]string, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	return locate(string(membership), string(mounts)), err
}

func locate(membership, mounts string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	dirs := map[string]string{}
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 || !strings.HasPrefix(source[0], "cgroup") {
			continue
		}
		controllers := strings.Split(source[2], ",")
		if source[0] == "cgroup2" {
			controllers = []string{unifiedKey}
		}
		for _, controller := range controllers {
			// In a container the mount may show only a part of the hierarchy.
			if within, err := filepath.Rel(mount[3], paths[controller]); err == nil && filepath.IsLocal(within) {
				dirs[controller] = filepath.Join(mount[4], within)
			}
		}
	}
	return dirs
}
