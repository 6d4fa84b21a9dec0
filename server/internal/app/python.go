package app

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"reflect"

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
		if c.PolicyOptions.Preset != "" || c.Policy != nil && !reflect.DeepEqual(unordered(c.Policy), unordered(own)) {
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

// unordered returns a document in a form that is the same however its keys were sorted on the way.
func unordered(document *policy.Document) (keys map[string]any) {
	normal, _ := document.MarshalJSON() // It was parsed, so it encodes and decodes.
	_ = json.Unmarshal(normal, &keys)
	delete(keys, "description")
	return keys
}
