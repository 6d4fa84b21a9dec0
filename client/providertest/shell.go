package providertest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
)

func (s *suite) shell(t *testing.T) {
	shell := s.shared.NewShell()
	result, err := shell.Run(t.Context(), "cd /tmp; KEPT=$FROM_SPEC; exit 3")
	check(t, err)
	expect(t, "the status of exit", result.ExitCode, 3)

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = shell.Run(ctx, "cd /; KEPT=lost; exec sleep 300")
	expect(t, "whether the line times out", errors.Is(err, client.ErrTimeout), true)

	result, err = shell.Run(t.Context(), `printf %s "$PWD $KEPT"`)
	check(t, err)
	expect(t, "what the shell has kept", string(result.Stdout)+string(result.Stderr), "/tmp "+awkward)
}
