package template

import (
	"maps"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/restriction"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/typo"
)

var (
	// buildKeys made the image in early files.
	buildKeys = []string{"system_packages", "python_packages", "node_packages", "commands", "copy_files"}
	// catalogueKeys are those that published templates have for other tools.
	catalogueKeys = []string{
		"spec_version", "priority", "wave", "tested_on", "application", "provides", "build_profiles",
		"workflow_contract_version", "default_workflow", "workflows",
	}
	// policyKeys are those of a policy that a template has no use for outside its server block.
	policyKeys = []string{"preset", "base_dir", "allow_root", "groups", "defaults", "endpoints", "auth"}
	ruleKeys   = []string{"enabled", "scopes", "paths", "limits", "params"}
	// synonyms lead from what other tools call a setting to its key here.
	synonyms = map[string]string{
		"policy": "server", "server_policy": "server", "image": "base", "base_image": "base", "docker_image": "base", "from": "base",
		"environment": "env", "env_vars": "env", "variables": "env", "username": "user", "run_as": "user", "run_as_user": "user", "uid": "user",
		"working_dir": "workdir", "cwd": "workdir", "cpu": "cpu_count", "cpus": "cpu_count", "memory": "memory_mb", "memory_mib": "memory_mb",
		"start_command": "start_cmd", "ready_command": "ready_cmd",
	}
)

// read visits a map whose keys are fixed. An unknown key is an error if ignoring it could
// leave a sandbox more open than was meant, and otherwise a warning, so that files with
// keys for other tools load.
func (t *Template) read(v value, readers map[string]func(value)) {
	known := slices.Sorted(maps.Keys(readers))
	v.AllEntries(func(key string, v value) {
		read, isKnown := readers[key]
		switch {
		case isKnown && v.IsNull():
		case isKnown:
			read(v)
		case slices.Contains(buildKeys, key) && len(v.Path) == 1:
			t.Warnings = append(t.Warnings, v.Place()+" is ignored: only the Dockerfile makes the image")
		default:
			if cure := cureOfUnknown(key, v, known); cure != "" {
				v.Fail("%s", cure)
			}
			t.Warnings = append(t.Warnings, v.Place()+" is ignored: abx has no such key")
		}
	})
}

// cureOfUnknown returns what to write in place of an unknown key, or "" if it is harmless.
func cureOfUnknown(key string, v value, known []string) string {
	if nearest := typo.Nearest(key, known); nearest != "" {
		return "write this key as " + nearest
	}
	if v.Path[0] == "resources" {
		return "resources has only cpu and memory"
	}
	// A block that an alias refers to takes effect there.
	if v.Node.Anchor != "" || len(v.Path) == 1 && slices.Contains(catalogueKeys, key) {
		return ""
	}
	if len(v.Path) > 1 {
		if key == "server" || key == "user" || restriction.Suspected(key) {
			return "this has no effect here; check its indent"
		}
		return ""
	}
	if nearest := typo.Nearest(key, policyKeys); nearest != "" {
		return "this is part of the policy; indent it under server, as " + nearest
	}
	if synonym := typo.Nearest(key, slices.Sorted(maps.Keys(synonyms))); len(synonym) > 4 || synonyms[key] != "" {
		if meant := synonyms[synonym]; meant != "server" {
			return "write this key as " + meant
		}
		return "the policy belongs under server; write this key as server"
	}
	for _, inner := range slices.Concat(policyKeys, ruleKeys, []string{"server"}) {
		if _, holds := v.Get(inner); holds {
			return "this holds " + inner + ", which has no effect here; the policy belongs under server, at the top level"
		}
	}
	// As in `terminal: false`.
	saysOff := slices.Contains([]string{"false", "no", "off", "none", "disabled", "0"}, strings.ToLower(v.Node.Value))
	feature := strings.ToLower(key)
	isFeature := slices.Contains(capabilities, feature) || slices.Contains(contract.Groups(), contract.Group(feature))
	if saysOff && isFeature || restriction.Suspected(key, "paths", "scopes", "tokens", "timeout", "lifetime", "ttl", "max", "mounts", "secrets", "sudo", "root", "sandbox", "enabled", "disable", "disabled") {
		return "this looks like a restriction, and abx has no such key; put a policy under server and limits under resources, " +
			"and give the network, mounts and lifetime at create"
	}
	return ""
}
