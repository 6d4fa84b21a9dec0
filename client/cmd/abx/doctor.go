package main

import (
	"context"
	"errors"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/vmhost"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// hostCheck is one thing that this machine may have or lack.
type hostCheck struct {
	name, neededFor string
	// try returns an error whose suggestion is the cure.
	try func(context.Context) error
}

// hostFinding is the outcome of a hostCheck.
type hostFinding struct {
	Check     string `json:"check"`
	NeededFor string `json:"needed_for"`
	verdict
}

func (check hostCheck) run(ctx context.Context, timeout duration) hostFinding {
	return hostFinding{check.name, check.neededFor, judge(ctx, timeout, check.try)}
}

// verdict is how a check went, for a host or for a provider.
type verdict struct {
	OK      bool   `json:"ok"`
	Problem string `json:"problem,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
}

// judge runs a check under a time limit, and takes the remedy from its error's suggestion.
func judge(ctx context.Context, timeout duration, try func(context.Context) error) verdict {
	ctx, cancel := timeout.limit(ctx)
	defer cancel()
	if err := try(ctx); err != nil {
		coded := contract.AsError(err)
		return verdict{Problem: coded.Message, Remedy: coded.Suggestion}
	}
	return verdict{OK: true}
}

func (a *app) hostDoctorCommand() *cobra.Command {
	timeout := duration(time.Minute)
	command := &cobra.Command{
		Use: "doctor", Short: "Check this machine, and print the cure for each thing that it lacks", Args: cobra.NoArgs,
		Long: `Check this machine, and print the cure for each thing that it lacks.

It creates a few local sandboxes, each for a moment, and sends nothing over the network.
The status is 1 only if no local sandbox can be created, or, on macOS and Windows, if
there is no container engine. To try another provider, run "abx provider doctor NAME".`,
		Example: "  abx doctor\n  abx doctor --json",
	}
	command.Flags().Var(&timeout, "timeout", "how long one check may take")
	return a.configured(command, func(command *cobra.Command, _ []string) error {
		findings := a.examineHost(command.Context(), timeout)
		var rows [][]string
		for _, found := range findings {
			if found.OK {
				rows = append(rows, row("ok", found.Check+", for "+found.NeededFor))
			} else {
				rows = append(rows, row("missing", found.Check+", for "+found.NeededFor), row("", "Cause: "+found.Problem), row("", "Cure: "+found.Remedy))
			}
		}
		if err := a.show(findings, rows...); err != nil || findings[0].OK {
			return err
		}
		return exitStatus(exitFailure)
	})
}

// examineHost returns first the finding without which the default provider of this system cannot work.
func (a *app) examineHost(ctx context.Context, timeout duration) []hostFinding {
	engine := hostCheck{"a docker or podman command", "the docker provider", findEngine}
	if runtime.GOOS != "linux" {
		return []hostFinding{engine.run(ctx, timeout)}
	}
	sandboxWith := func(spec client.Spec) func(context.Context) error {
		return func(ctx context.Context) error {
			spec.Network.Off = true
			_, err := a.tryLocal(ctx, spec)
			return err
		}
	}
	findings := []hostFinding{hostCheck{"user namespaces and Landlock", "any local sandbox", sandboxWith(client.Spec{})}.run(ctx, timeout)}
	var checks []hostCheck
	if findings[0].OK { // otherwise each of these would only repeat that failure
		checks = []hostCheck{
			{"netfilter modules", "DNS and connections without a proxy", a.tryDirectNetwork},
			{"cgroups", "--cpu, --memory and --processes", sandboxWith(client.Spec{Resources: client.Resources{CPUs: 1, MemoryMiB: 256, Processes: 100}})},
			{"subordinate ids", "--accounts", sandboxWith(client.Spec{Accounts: true})},
		}
	}
	checks = append(checks,
		hostCheck{"KVM", "the microvm provider", func(context.Context) error { return vmhost.CheckKVM() }},
		hostCheck{"QEMU and mke2fs", "the microvm provider", func(context.Context) error { return vmhost.CheckPrograms() }},
		engine)
	for _, check := range checks {
		findings = append(findings, check.run(ctx, timeout))
	}
	return findings
}

func (a *app) tryLocal(ctx context.Context, spec client.Spec) (warnings []string, err error) {
	local, err := provider.Open("local", a.config.Get)
	if err != nil {
		return nil, err
	}
	return a.trySandbox(ctx, local, spec)
}

// tryDirectNetwork reads the warning that a sandbox gets where the kernel cannot catch its connections.
func (a *app) tryDirectNetwork(ctx context.Context) error {
	warnings, err := a.tryLocal(ctx, client.Spec{Network: client.Network{Allow: []string{"doctor.invalid"}}})
	for _, warning := range warnings {
		if strings.Contains(warning, "HTTP_PROXY") {
			cause, cure, _ := strings.Cut(warning, ". ")
			return contract.ErrFeatureNotSupported.Errorf("%s", cause).Suggest(cure)
		}
	}
	return err
}

// findEngine only looks for the programs. Asking an engine could start it, or reach another machine.
func findEngine(context.Context) error {
	for _, name := range []string{"docker", "podman"} {
		if _, err := exec.LookPath(name); !errors.Is(err, exec.ErrNotFound) {
			return err
		}
	}
	return contract.ErrConfig.Errorf("neither docker nor podman is on PATH").
		Suggest("Install one of them, and then run `abx provider doctor docker`.")
}

// trySandbox creates a sandbox, runs a command in it and kills it. It returns the sandbox's warnings.
func (a *app) trySandbox(ctx context.Context, p provider.Provider, spec client.Spec) (warnings []string, err error) {
	c, err := client.New(client.Options{Provider: p, Settings: a.config.Get})
	if err != nil {
		return nil, err
	}
	sb, err := c.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	if info, err := sb.Info(ctx); err == nil {
		warnings = info.Warnings
	}
	if err := sb.Command(ctx, "true").Run(); err != nil {
		_ = sb.Kill(ctx) // the command's error is the one to report
		return warnings, err
	}
	return warnings, sb.Kill(ctx)
}
