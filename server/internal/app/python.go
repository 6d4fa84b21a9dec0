package app

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"reflect"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/engine/commands"
	"github.com/agent-sandbox-go/abx/server/internal/route"
)

// loadPython adds the file's commands to table, applies its policy and its group switches, and returns its routes.
func (a *App) loadPython(config *Config, table *commands.Table) ([]route.Route, error) {
	load := func() (commands.File, error) {
		return commands.LoadPython(config.PythonCommands, a.Processes, a.Account, os.Stderr)
	}
	file, err := load()
	if err != nil {
		return nil, err
	}
	given := config.Policy
	if err := config.obey(file); err != nil {
		return nil, err
	}
	if config.Policy == given {
		a.Gate, err = NewGate(*config)
	} else {
		// A policy decides how every process starts, the file's own too.
		a.Processes.Close()
		if err = a.prepare(*config); err == nil {
			file, err = load()
		}
	}
	if err != nil {
		return nil, err
	}
	for _, command := range file.Commands {
		if err := table.Add(command); err != nil {
			return nil, err
		}
	}
	var routes []route.Route
	for _, own := range file.Routes {
		a.Gate.Declare(own.Endpoint)
		routes = append(routes, route.Route{Endpoint: own.Endpoint, Plain: own.Serve})
	}
	return routes, nil
}

// obey takes a file's policy and group switches into c.
func (c *Config) obey(file commands.File) error {
	if file.Policy != "" {
		own, err := policy.Parse([]byte(file.Policy))
		if err != nil {
			return err
		}
		// Either one may hold a restriction that somebody relies on, so neither gives way.
		if c.PolicyOptions.Preset != "" || c.Policy != nil && !reflect.DeepEqual(meaning(c.Policy, file.Routes), meaning(own, file.Routes)) {
			return errors.New("it has a policy, and the server has another; keep one of the two")
		}
		c.Policy = cmp.Or(c.Policy, own)
	}
	if c.Refit != nil {
		return c.Refit(c, file.Groups)
	}
	maps.Copy(file.Groups, c.PolicyOptions.Groups)
	c.PolicyOptions.Groups = file.Groups
	return nil
}

// decisions are all that a policy decides.
type decisions struct {
	Auth      json.RawMessage
	BaseDir   string `json:"base_dir"`
	AllowRoot *bool  `json:"allow_root"`
	rules     []policy.Rule
}

// meaning returns what a document decides, however it is written. Templates often have their policy
// both in template.yaml and in commands.py.
func meaning(document *policy.Document, routes []commands.Route) (decided decisions) {
	// It was parsed, so none of these fails.
	normal, _ := document.MarshalJSON()
	_ = json.Unmarshal(normal, &decided)
	compiled, _ := policy.Compile(document, policy.Options{})
	endpoints := slices.Clone(contract.Endpoints())
	for _, own := range routes {
		endpoints = append(endpoints, own.Endpoint)
	}
	for _, endpoint := range endpoints {
		rule := *compiled.RuleFor(endpoint)
		rule.DisabledBy = ""
		decided.rules = append(decided.rules, rule)
	}
	return decided
}
