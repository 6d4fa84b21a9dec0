package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

// specFlags describe a sandbox, for the commands that create one.
type specFlags struct {
	spec        client.Spec
	lifetime    duration
	policyFile  string
	confinement confinementFlags
	envFiles    envFiles
}

func addSpecFlags(command *cobra.Command, lifetimeUsage string) *specFlags {
	f := &specFlags{spec: client.Spec{Env: pairs{}, Metadata: pairs{}}, lifetime: duration(provider.DefaultLifetime)}
	flags, spec := command.Flags(), &f.spec
	flags.StringVarP(&spec.Template, "template", "T", "", "start from a template")
	flags.StringVar(&spec.Image, "image", "", "start from an image")
	flags.StringVar(&spec.Snapshot, "snapshot", "", "start from a snapshot")
	flags.VarP(&f.lifetime, "timeout", "t", lifetimeUsage)
	flags.BoolVar(&spec.Lifecycle.PauseAtDeadline, "pause-at-deadline", false, "pause it when its time is up, instead of ending it")
	flags.Var((*duration)(&spec.Lifecycle.KeepPaused), "keep-paused", "with --pause-at-deadline, end it after this long a pause (default never)")
	flags.BoolVar(&spec.Lifecycle.ResumeOnUse, "resume-on-use", false, "resume it when it is used while paused")
	flags.VarP(variables{spec.Env}, "env", "e", envUsage)
	f.envFiles.addTo(command)
	flags.VarP(pairs(spec.Metadata), "metadata", "m", "label the sandbox")
	flags.StringVar(&spec.User, "user", "", "the user who runs commands")
	flags.StringVar(&spec.Workdir, "workdir", "", "where commands and relative paths start")
	flags.StringVar(&f.policyFile, "policy", "", "a server policy `file`")
	flags.Float64Var(&spec.Resources.CPUs, "cpu", 0, "limit the CPUs")
	flags.Var((*size)(&spec.Resources.MemoryMiB), "memory", "limit the memory"+sizeUsage)
	flags.Var((*size)(&spec.Resources.DiskMiB), "disk-size", "limit the disk"+sizeUsage)
	flags.Int64Var(&spec.Resources.Processes, "processes", 0, "limit the number of processes")
	flags.StringVar(&spec.GPU, "gpu", "", "ask for GPUs: a number, or a cloud's name of a model")
	f.confinement.addTo(command, spec)
	command.MarkFlagsMutuallyExclusive("template", "image", "snapshot")
	return f
}

// readSpec returns the spec that a command's flags describe.
func (a *app) readSpec(command *cobra.Command, f *specFlags) (spec client.Spec, err error) {
	spec = f.spec
	spec.Lifetime = time.Duration(f.lifetime)
	if err := f.confinement.apply(&spec); err != nil {
		return spec, usageError(command, err)
	}
	// An unset variable in a script gives such a flag.
	for name, isEmpty := range map[string]bool{"policy": f.policyFile == "", "allow": len(spec.Network.Allow) == 0, "deny": len(spec.Network.Deny) == 0} {
		if isEmpty && command.Flags().Changed(name) {
			a.warn("--" + name + " is empty, and restricts nothing")
		}
	}
	if err := f.envFiles.addBeneath(spec.Env); err != nil {
		return spec, err
	}
	spec.Policy, err = readPolicy(f.policyFile)
	return spec, err
}
