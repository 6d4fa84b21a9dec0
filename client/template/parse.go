package template

import (
	"cmp"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agent-sandbox-go/abx/client/internal/mebibytes"
	"github.com/agent-sandbox-go/abx/client/internal/yamlnode"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/contract/typo"
)

type value = yamlnode.Value

var capabilities = []string{"shell", "files", "code", "terminal", "ports"}

// Parse reads the content of a template.yaml. An error is contract.ErrTemplateParse, and
// gives the file, the line and the key. An unknown key is among the warnings, so later
// files load, unless it is a near miss of a known one or looks like a restriction.
func Parse(file string, data []byte) (*Template, error) {
	if len(data) > maxFileBytes {
		return nil, contract.ErrTemplateParse.Errorf("%s is larger than 1 MiB", file)
	}
	root, err := yamlnode.Read(file, data)
	if err != nil {
		return nil, err
	}
	if nested, ok := root.Get("specVersion"); ok {
		nested.Fail("this is the nested `specVersion: 1` format, which abx does not read")
		return nil, contract.AsError(root.Err()).Suggest("Use the flat format, which `abx template init` writes.")
	}
	t := New("")
	var cpus, memory int
	readers := map[string]func(value){
		"name":         func(v value) { t.Name = strings.TrimSpace(v.Text()) },
		"version":      func(v value) { t.Version = v.Scalar() },
		"description":  func(v value) { t.Description = v.Text() },
		"author":       func(v value) { t.Author = v.Text() },
		"license":      func(v value) { t.License = v.Text() },
		"tags":         func(v value) { t.Tags = yamlnode.List(v, value.Text) },
		"alias":        func(v value) { t.Aliases = append(t.Aliases, v.Text()) },
		"aliases":      func(v value) { t.Aliases = append(t.Aliases, readAliases(v)...) },
		"capabilities": func(v value) { t.Capabilities = yamlnode.List(v, readCapability) },
		"ports":        func(v value) { t.Ports = yamlnode.List(v, func(v value) int { return v.Integer(1, 65535) }) },
		"generation":   func(v value) { t.Generation = v.Integer(1, 2) },
		"base":         func(v value) { t.Base = strings.TrimSpace(v.Text()) },
		"env":          func(v value) { t.Env = t.readEnv(v) },
		"user":         func(v value) { t.User = strings.TrimSpace(v.Text()) },
		"workdir":      func(v value) { t.Workdir = readDirectory(v) },
		"accounts":     func(v value) { t.Accounts = v.Bool() },
		"cpu_count":    func(v value) { t.CPUs = readCPUs(v) },
		"memory_mb":    func(v value) { t.MemoryMiB = readMemory(v) },
		"resources":    func(v value) { cpus, memory = t.readResources(v) },
		"server":       func(v value) { t.readPolicy(v, data) },
		"start_cmd":    func(v value) { t.StartCmd = v.Text() },
		"ready_cmd":    func(v value) { t.ReadyCmd = v.Text() },
		"smoke":        func(v value) { t.Smoke = yamlnode.List(v, t.readSmoke) },
	}
	if retired, ok := root.Get("custom_commands"); ok {
		retired.Fail("is no longer read; put named commands in commands.py or commands.go")
	}
	if t.read(root, readers); t.Name == "" {
		root.Fail("the key name is missing or empty")
	}
	t.CPUs, t.MemoryMiB = cmp.Or(t.CPUs, cpus), cmp.Or(t.MemoryMiB, memory)
	if err := root.Err(); err != nil {
		return nil, err
	}
	return t, nil
}

func readCPUs(v value) int { return v.Integer(1, 4096) }

func readMemory(v value) int {
	const least, most = 4, 1 << 30
	if v.Node.ShortTag() != "!!str" {
		return v.Integer(least, most)
	}
	size, err := mebibytes.Parse(v.Text())
	if err != nil || size < least || size > most {
		v.Fail("must be from %d to %d MiB, as a number or a size such as 512M or 1.5G, and not %q", least, most, v.Node.Value)
	}
	return int(size)
}

func (t *Template) readResources(v value) (cpus, memory int) {
	inBraces := v.Node.Style&yaml.FlowStyle != 0
	v.AllEntries(func(_ string, v value) {
		if inBraces && v.IsNull() && v.Node.Value == "" {
			v.Fail("has no value; write {cpu: 1, memory: 512}, or remove the key")
		}
	})
	t.read(v, map[string]func(value){
		"cpu":    func(v value) { cpus = readCPUs(v) },
		"memory": func(v value) { memory = readMemory(v) },
	})
	return cpus, memory
}

func readAliases(v value) []string {
	if v.Node.Kind == yaml.ScalarNode {
		return []string{v.Text()}
	}
	return yamlnode.List(v, value.Text)
}

func readCapability(v value) string {
	name := strings.ToLower(strings.TrimSpace(v.Text()))
	if !slices.Contains(capabilities, name) {
		v.Fail("%q is not one of %s", v.Node.Value, strings.Join(capabilities, ", "))
	}
	return name
}

func readDirectory(v value) string {
	dir := strings.TrimSpace(v.Text())
	if dir != "" && !path.IsAbs(dir) {
		v.Fail("must be an absolute path")
	}
	return dir
}

func (t *Template) readEnv(v value) map[string]string {
	env := map[string]string{}
	v.Entries(func(name string, v value) {
		const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
		if env[name] = v.Scalar(); name == "" || strings.Trim(name, letters+"0123456789.-") != "" || strings.ContainsRune(env[name], 0) {
			v.Fail("a variable's name has only letters, digits, _, . and -, and its value no NUL")
		}
		// A line that is indented by mistake after env becomes a variable.
		if slices.Contains([]string{"cpu_count", "memory_mb", "user", "workdir", "base"}, name) {
			if v.Node.ShortTag() != "!!str" {
				v.Fail("this sets a variable, and no limit; remove its indent, or put the value in quotes")
			}
			t.Warnings = append(t.Warnings, v.Place()+" sets a variable; if you meant the template's key, remove its indent")
		}
	})
	return env
}

func (t *Template) readSmoke(v value) (smoke Smoke) {
	t.read(v, map[string]func(value){
		"command": func(v value) { smoke.Command = v.Text() },
		"args":    func(v value) { smoke.Args = readObject(v) },
		"expect": func(v value) {
			if v.Node.Kind == yaml.ScalarNode {
				smoke.Expect = v.Scalar()
			} else {
				smoke.Expect = readObject(v)
			}
		},
	})
	if smoke.Command == "" {
		v.Fail("the key command is missing")
	}
	return smoke
}

func readObject(v value) (object map[string]any) {
	if v.Node.Decode(&object) != nil {
		v.Fail("must be a map")
	} else if _, err := json.Marshal(object); err != nil {
		v.Fail("must hold only what JSON can")
	}
	return object
}

func (t *Template) readPolicy(v value, source []byte) {
	if v.Node.Kind != yaml.MappingNode {
		v.Fail("must be a map, such as {preset: locked}")
		return
	}
	checkLayout(v, strings.Split(string(source), "\n"))
	text, err := yaml.Marshal(v.Node)
	var document *policy.Document
	if err == nil {
		document, err = policy.Parse(text)
	}
	if err == nil {
		t.Policy, err = document.MarshalJSON()
	}
	if problem, ok := errors.AsType[*policy.KeyError](err); ok {
		for _, key := range problem.Path {
			v, _ = v.Get(key)
		}
		v.Fail("%s", problem.Problem)
	} else if err != nil {
		v.Fail("%s", contract.AsError(err).Message)
	}
}

// checkLayout refuses the slips that show only in how a policy is laid out. The policy's own
// reader would miss them, since it gets the block encoded anew.
func checkLayout(v value, lines []string) {
	switch v.Node.Kind {
	case yaml.MappingNode:
		v.AllEntries(func(key string, child value) {
			if child.IsNull() && child.Node.Value == "" && v.Node.Style&yaml.FlowStyle != 0 {
				child.Fail("has no value; write `%s: VALUE`, or remove the key", key)
			}
			checkLayout(child, lines)
		})
	case yaml.SequenceNode:
		yamlnode.List(v, func(item value) value {
			if item.Node.Style == 0 && item.Node.Line <= len(lines) && typo.JoinsItems(item.Node.Value, lines[item.Node.Line-1]) {
				item.Fail("%q has taken in the next entry; indent every - of the list alike", item.Node.Value)
			}
			checkLayout(item, lines)
			return item
		})
	}
}
