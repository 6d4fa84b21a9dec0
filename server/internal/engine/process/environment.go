package process

import (
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Environment holds the variables that children inherit. It is safe for concurrent use.
type Environment struct {
	mu      sync.RWMutex
	vars    map[string]string
	entries []string // vars as NAME=value, sorted; replaced, never changed

	// user is whom commands run as by default, and given names the variables that were set for
	// them. The rest came with the server, whose own user may be another.
	user  *account.Account
	given map[string]bool

	// journal learns which values to mask.
	journal *journal.Journal
}

func newEnvironment(entries []string, secret func(string) bool, user *account.Account, j *journal.Journal) *Environment {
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
	env := &Environment{vars: map[string]string{}, user: user, given: map[string]bool{}, journal: j}
	env.Set(vars)
	clear(env.given)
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
	e.journal.HideVariables(vars)
	e.mu.Lock()
	defer e.mu.Unlock()
	for name, value := range vars {
		e.vars[name], e.given[name] = value, true
	}
	e.list()
}

// Unset removes variables for all later children.
func (e *Environment) Unset(names ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, name := range names {
		delete(e.vars, name)
		delete(e.given, name)
	}
	e.list()
}

func (e *Environment) list() {
	e.entries = make([]string, 0, len(e.vars))
	for name, value := range e.vars {
		e.entries = append(e.entries, name+"="+value)
	}
	slices.Sort(e.entries)
}

// Home returns the HOME of an account's commands.
func (e *Environment) Home(who *account.Account) string {
	e.mu.RLock()
	defer e.mu.RUnlock()
	if e.describes("HOME", who) && e.vars["HOME"] != "" {
		return e.vars["HOME"]
	}
	return who.Home
}

// describes reports whether the value of a variable such as HOME is meant for this account.
func (e *Environment) describes(name string, who *account.Account) bool {
	if e.given[name] && e.user != nil {
		return who.UID == e.user.UID
	}
	_, set := e.vars[name]
	return set && !who.Foreign()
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
		if !e.describes(v[0], who) {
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
