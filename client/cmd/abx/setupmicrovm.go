package main

import (
	"context"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/vmhost"
	"github.com/agent-sandbox-go/abx/client/internal/vmsetup"
	"github.com/agent-sandbox-go/abx/contract"
)

// microVMSetup is what `abx provider setup` has made for the microvm provider.
type microVMSetup struct {
	Kernel string `json:"kernel"`
	// Programs are those that the default root has beside BusyBox.
	Programs []string `json:"programs"`
}

func (a *app) setUpMicroVM(ctx context.Context, kernel string) error {
	if a.configErr != nil {
		return a.configErr
	}
	report, erase := a.progressBar()
	made, err := vmsetup.Run(ctx, vmsetup.Options{Home: a.config.Get(contract.ConfigHome), Kernel: kernel, Progress: report})
	erase()
	if err != nil {
		return err
	}
	if err := vmhost.CheckKVM(); err != nil && !strings.EqualFold(strings.TrimSpace(a.config.Get("microvm.accelerator")), "emulate") {
		a.note("warning: %s. %s", contract.AsError(err).Message, contract.AsError(err).Suggestion)
	}
	a.note("to use it: abx config set provider microvm")
	return a.show(microVMSetup{made.Kernel, made.Programs},
		row("kernel", made.Kernel), row("default root", strings.Join(append([]string{"busybox"}, made.Programs...), ", ")))
}
