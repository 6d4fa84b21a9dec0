package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/contract"
)

// The exit statuses of abx itself.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitAuth        = 3
	exitNotFound    = 4
	exitTimeout     = 5
	exitQuota       = 6
	exitNoProgram   = 127
	exitInterrupted = 130
	exitBrokenPipe  = 141
)

// exitStatus ends the program with a status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func usageError(command *cobra.Command, err error) error {
	return contract.ErrInvalidArgument.Errorf("%w", err).Suggest(fmt.Sprintf("Use `%s`, or see `%s --help`.", command.UseLine(), command.CommandPath()))
}

// report prints an error and returns the status that goes with it.
func (a *app) report(err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == os.Stdout.Name() && errors.Is(failed, syscall.EPIPE) {
		return exitBrokenPipe // as in `abx exec ... | head`, where nothing has gone wrong
	}
	coded := contract.AsError(err)
	if a.json || a.ci {
		_ = json.NewEncoder(a.stderr).Encode(map[string]map[string]string{"error": {
			"code": coded.Code, "message": coded.Message, "suggestion": coded.Suggestion, "docs_url": coded.DocsURL,
		}})
	} else {
		fmt.Fprintln(a.stderr, "abx:", printable(coded.Error()))
	}
	for _, class := range []struct {
		status int
		kinds  []error
	}{
		{exitNoProgram, []error{contract.ErrProgramNotFound}},
		{exitUsage, []error{contract.ErrInvalidArgument, contract.ErrCommandNotFound, contract.ErrPluginTrust}},
		{exitAuth, []error{contract.ErrAuthentication}},
		{exitNotFound, []error{
			contract.ErrSandboxNotFound, contract.ErrFileNotFound, contract.ErrTemplateNotFound, contract.ErrProcessNotFound,
			contract.ErrProviderNotFound, contract.ErrResourceNotFound,
		}},
		{exitTimeout, []error{contract.ErrTimeout}},
		{exitQuota, []error{contract.ErrQuotaExceeded, contract.ErrRateLimited}},
		{exitInterrupted, []error{contract.ErrCanceled}},
	} {
		for _, kind := range class.kinds {
			if errors.Is(coded, kind) {
				return class.status
			}
		}
	}
	return exitFailure
}
