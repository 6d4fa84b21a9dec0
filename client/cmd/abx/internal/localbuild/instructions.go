package localbuild

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/docker/go-connections/nat"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

// planInstruction applies an instruction to the stage's settings, or adds the step that does its work.
func (p *planner) planInstruction(ctx context.Context, s *stage, index int, command instructions.Command) error {
	if arg, ok := command.(*instructions.ArgCommand); ok {
		return p.declare(arg, s.args, s.variables)
	}
	if err := p.expand(s, command); err != nil {
		return err
	}
	config := &s.image.Config
	next := step{line: lineOf(command.Location()), text: fmt.Sprint(command)}
	var err error
	switch c := command.(type) {
	case *instructions.RunCommand:
		next.do, err = p.planRun(ctx, s, index, c)
	case *instructions.CopyCommand:
		next.do, err = p.planCopy(ctx, s, index, c)
	case *instructions.AddCommand:
		next.do, err = p.planAdd(s, c)
	case *instructions.WorkdirCommand:
		config.WorkingDir = s.absolute(c.Path)
		next.do = p.planWorkdir(s)
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			s.setEnv(pair.Key, pair.Value)
		}
	case *instructions.LabelCommand:
		for _, pair := range c.Labels {
			put(&config.Labels, pair.Key, pair.Value)
		}
	case *instructions.VolumeCommand:
		for _, volume := range c.Volumes {
			put(&config.Volumes, volume, struct{}{})
		}
	case *instructions.ExposeCommand:
		err = p.expose(s, c.Ports)
	case *instructions.UserCommand:
		config.User = c.User
	case *instructions.ShellCommand:
		config.Shell = c.Shell
	case *instructions.CmdCommand:
		config.Cmd, s.hasCmd = s.commandLine(c.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		config.Entrypoint = s.commandLine(c.ShellDependantCmdLine)
		if !s.hasCmd {
			config.Cmd = nil // the base's arguments were for another program
		}
	case *instructions.HealthCheckCommand:
		config.Healthcheck = c.Health
	case *instructions.StopSignalCommand:
		config.StopSignal = c.Signal
	case *instructions.MaintainerCommand:
		s.image.Author = c.Maintainer
	default:
		err = unsupported("%s", strings.ToUpper(command.Name()))
	}
	if next.do != nil {
		s.steps = append(s.steps, next)
	}
	return err
}

func (p *planner) expand(s *stage, command instructions.Command) error {
	if words, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := words.Expand(p.expander(s.variables(), false)); err != nil {
			return asMistake(err)
		}
	}
	if documents, ok := command.(instructions.SupportsSingleWordExpansionRaw); ok {
		return documents.ExpandRaw(p.expander(s.variables(), true))
	}
	return nil
}

func put[V any](into *map[string]V, key string, value V) {
	if *into == nil {
		*into = map[string]V{}
	}
	(*into)[key] = value
}

func (p *planner) expose(s *stage, words []string) error {
	expanded, err := p.expander(s.variables(), false)(strings.Join(words, " "))
	if err != nil {
		return err
	}
	ports, _, err := nat.ParsePortSpecs(strings.Fields(expanded))
	if err != nil {
		return mistake("EXPOSE: %v", err)
	}
	for port := range ports {
		put(&s.image.Config.ExposedPorts, string(port), struct{}{})
	}
	return nil
}

// absolute starts a relative path at the stage's work directory.
func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.image.Config.WorkingDir, name)
}

// commandLine hands a command in the shell form to the stage's shell.
func (s *stage) commandLine(command instructions.ShellDependantCmdLine) []string {
	if !command.PrependShell {
		return command.CmdLine
	}
	shell := s.image.Config.Shell
	if len(shell) == 0 {
		shell = []string{"/bin/sh", "-c"}
	}
	return slices.Concat(shell, []string{strings.Join(command.CmdLine, " ")})
}

// planWorkdir makes the work directory if it is missing. As under BuildKit, it is the current user's.
func (p *planner) planWorkdir(s *stage) func(context.Context) (*layer, error) {
	dir, user := s.image.Config.WorkingDir, s.image.Config.User
	return func(ctx context.Context) (*layer, error) {
		files, err := p.filesOf(ctx, s)
		if err != nil {
			return nil, err
		}
		if _, existing, _ := files.resolve(dir); existing.isDir() {
			return nil, nil
		}
		account, err := files.findUser(user)
		if err != nil {
			return nil, err
		}
		return p.writeLayer(ctx, s, func(w *layerWriter) error {
			w.owner = &owner{account.Uid, account.Gid}
			_, err := w.makeDirs(dir)
			return err
		})
	}
}
