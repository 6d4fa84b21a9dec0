package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

func (a *app) createCommand() *cobra.Command {
	var (
		spec           = client.Spec{Env: pairs{}, Metadata: pairs{}}
		lifetime       = duration(provider.DefaultLifetime)
		requestTimeout duration
		policyFile     string
		uploads        []string
		confinement    confinementFlags
		envFiles       envFiles
	)
	command := &cobra.Command{
		Use:   "create",
		Short: "Create a sandbox and print its id",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			spec.Lifetime = time.Duration(lifetime)
			if err := confinement.apply(&spec); err != nil {
				return usageError(command, err)
			}
			// An unset variable in a script gives such a flag.
			for name, isEmpty := range map[string]bool{"policy": policyFile == "", "allow": len(spec.Network.Allow) == 0, "deny": len(spec.Network.Deny) == 0} {
				if isEmpty && command.Flags().Changed(name) {
					a.warn("--" + name + " is empty, and restricts nothing")
				}
			}
			if err := envFiles.addBeneath(spec.Env); err != nil {
				return err
			}
			if spec.Policy, err = readPolicy(policyFile); err != nil {
				return err
			}
			ctx, cancel := requestTimeout.limit(command.Context())
			defer cancel()
			return a.create(ctx, spec, uploads)
		},
	}
	flags := command.Flags()
	flags.StringVarP(&spec.Template, "template", "T", "", "start from a template")
	flags.StringVar(&spec.Image, "image", "", "start from an image")
	flags.StringVar(&spec.Snapshot, "snapshot", "", "start from a snapshot")
	flags.VarP(&lifetime, "timeout", "t", "how long the sandbox lives")
	flags.Var(&requestTimeout, "request-timeout", "how long creating it may take")
	flags.VarP(variables{spec.Env}, "env", "e", envUsage)
	envFiles.addTo(command)
	flags.VarP(pairs(spec.Metadata), "metadata", "m", "label the sandbox")
	flags.StringVar(&spec.User, "user", "", "the user who runs commands")
	flags.StringVar(&spec.Workdir, "workdir", "", "where commands and relative paths start")
	flags.StringVar(&policyFile, "policy", "", "a server policy `file`")
	flags.StringArrayVarP(&uploads, "upload", "u", nil, "upload a file or directory `path` into the work directory")
	flags.StringVar(&spec.RetryKey, "retry-key", "", "return the live sandbox that was made with this key, if there is one")
	flags.Float64Var(&spec.Resources.CPUs, "cpu", 0, "limit the CPUs")
	flags.Var((*size)(&spec.Resources.MemoryMiB), "memory", "limit the memory"+sizeUsage)
	flags.Var((*size)(&spec.Resources.DiskMiB), "disk-size", "limit the disk"+sizeUsage)
	flags.Int64Var(&spec.Resources.Processes, "processes", 0, "limit the number of processes")
	confinement.addTo(command, &spec)
	command.MarkFlagsMutuallyExclusive("template", "image", "snapshot")
	return command
}

func (a *app) create(ctx context.Context, spec client.Spec, uploads []string) error {
	c, err := a.client()
	if err != nil {
		return err
	}
	// The client checks the other layers, but does not read ./.env.
	if err := a.config.CheckIsolation(); err != nil {
		return err
	}
	report, erase := a.progressBar()
	spec.Progress = report
	sb, err := c.Create(ctx, spec)
	erase()
	if err != nil {
		return err
	}
	defer sb.Close()
	for _, local := range uploads {
		absolute, _ := filepath.Abs(local) // a bad path fails in the upload
		if _, err := a.upload(ctx, sb, local, filepath.Base(absolute), nil); err != nil {
			_ = sb.Kill(ctx) // the upload's error is the one to report
			return err
		}
	}
	if !a.json {
		return a.show(nil, row(sb.ID()))
	}
	info, err := sb.Info(ctx)
	if err != nil {
		return err
	}
	return a.showJSON(info)
}

// readPolicy returns nil if no file is named.
func readPolicy(file string) ([]byte, error) {
	if file == "" {
		return nil, nil
	}
	document, err := os.ReadFile(file)
	if err != nil {
		return nil, contract.AsError(err).Suggest("Give --policy the path of a JSON or YAML file on this machine.")
	}
	if len(bytes.TrimSpace(document)) == 0 {
		return nil, contract.ErrPolicyInvalid.Errorf("%s is empty", file).Suggest("Restore the policy, or leave --policy out.")
	}
	// The client checks it too, but could not name the file.
	if _, err := policy.Parse(document); err != nil {
		return nil, contract.ErrPolicyInvalid.Errorf("%s: %s", file, contract.AsError(err).Message)
	}
	return document, nil
}
