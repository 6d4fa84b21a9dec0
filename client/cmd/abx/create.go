package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

func (a *app) createCommand() *cobra.Command {
	var (
		requestTimeout duration
		uploads        []string
	)
	command := &cobra.Command{Use: "create", Short: "Create a sandbox and print its id", Args: cobra.NoArgs}
	described := addSpecFlags(command, "how long the sandbox lives")
	command.RunE = func(command *cobra.Command, _ []string) error {
		spec, err := a.readSpec(command, described)
		if err != nil {
			return err
		}
		ctx, cancel := requestTimeout.limit(command.Context())
		defer cancel()
		return a.create(ctx, spec, uploads)
	}
	flags := command.Flags()
	flags.Var(&requestTimeout, "request-timeout", "how long creating it may take")
	flags.StringArrayVarP(&uploads, "upload", "u", nil, "upload a file or directory `path` into the work directory")
	flags.StringVar(&described.spec.RetryKey, "retry-key", "", "return the live sandbox that was made with this key, if there is one")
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
