package app

import (
	"errors"
	"maps"
	"os"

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
	if err := config.obey(file); err != nil {
		return nil, err
	}
	if file.Policy == "" {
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
func (c *Config) obey(file commands.File) (err error) {
	if file.Policy != "" {
		// Either one may hold a restriction that somebody relies on, so neither gives way.
		if c.Policy != nil || c.PolicyOptions.Preset != "" {
			return errors.New("it has a policy, and so has the server; keep one of the two")
		}
		if c.Policy, err = policy.Parse([]byte(file.Policy)); err != nil {
			return err
		}
	}
	if c.Refit != nil {
		return c.Refit(c, file.Groups)
	}
	maps.Copy(file.Groups, c.PolicyOptions.Groups)
	c.PolicyOptions.Groups = file.Groups
	return nil
}
