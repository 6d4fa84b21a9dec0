package process

import (
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Environment holds the variables that children inherit. It is safe for concurrent use.
type Environment struct {
	mu      sync.RWMutex
	vars    map[string]string
	entries []string // vars as NAME=value, sorted; replaced, never changed
}

func newEnvironment(entries []string, secret func(string) bool) *Environment {
	if entries == nil {
		entries = os.Environ()
	}
	vars := map[string]string{"PATH": defaultPath}
	for _, entry := range entries {
		name, value, ok := strings.Cut(entry, "=")
		if ok && name != markVariable && (secret == nil || !secret(name)) {
			vars[name] = value
		}
	}
	env := &Environment{vars: map[string]string{}}
	env.Set(vars)
	return env
}

// All returns a copy of the variables.
func (e *Environment) All() map[string]string {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return maps.Clone(e.vars)
}

// Get returns one variable, or "" if it is not set.
func (e *Environment) Get(name string) string {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.vars[name]
}

// Set changes variables for all later children.
func (e *Environment) Set(vars map[string]string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.Copy(e.vars, vars)
	e.entries = make([]string, 0, len(e.vars))
	for name, value := range e.vars {
		e.entries = append(e.entries, name+"="+value)
	}
	slices.Sort(e.entries)
}

// forChild lays the account's variables, then the spec's, over the inherited ones.
func (e *Environment) forChild(spec *Spec) []string {
	e.mu.RLock()
	defer e.mu.RUnlock()
	over := make(map[string]string, 8)
	who := spec.Account
	if who == nil {
		who = account.Own()
	}
	for _, v := range [...][2]string{{"HOME", who.Home}, {"USER", who.Name}, {"LOGNAME", who.Name}} {
		if _, set := e.vars[v[0]]; !set || who.Foreign() {
			over[v[0]] = v[1]
		}
	}
	if spec.Terminal != nil {
		over["TERM"] = "xterm-256color"
		if e.vars["LANG"] == "" {
			over["LANG"] = "C.UTF-8"
		}
	}
	maps.Copy(over, spec.Env)
	delete(over, markVariable)

	env := make([]string, 0, len(e.entries)+len(over)+1)
	for _, entry := range e.entries {
		name, _, _ := strings.Cut(entry, "=")
		if _, replaced := over[name]; !replaced && (spec.Inherit == nil || spec.Inherit(name)) {
			env = append(env, entry)
		}
	}
	for name, value := range over {
		env = append(env, name+"="+value)
	}
	return env
}
