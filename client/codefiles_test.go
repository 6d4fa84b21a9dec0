package client_test

import (
	"fmt"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestOutputFilesOfACell(t *testing.T) {
	sb := create(t, client.Spec{})
	for _, step := range [][2]string{
		{"mkdir -p out/deep; echo 1 >out/a; echo 22 >out/deep/b; echo >out/kept; touch -d 2001-01-01 out/a; ln -s / out/link; echo >elsewhere", "[{out/a 2} {out/deep/b 3} {out/kept 1}]"},
		{"echo 2 >out/a; rm -r out/deep; false", "[{out/a 2}]"},
		{"cat out/a", "[]"},
	} {
		execution := must(sb.RunCode(t.Context(), client.Code{Language: "bash", Source: step[0], OutputDir: "out"}))
		if got := fmt.Sprint(execution.OutputFiles); got != step[1] {
			t.Errorf("%s: %s", step[0], got)
		}
	}
	execution, err := sb.RunCode(t.Context(), client.Code{Language: "bash", Source: "(cd out; touch {1..10001}); echo ran", OutputDir: "out"})
	if expectError(t, err, contract.ErrFileSizeLimit, "10000"); string(execution.Stdout) != "ran\n" {
		t.Errorf("the cell's output is %q", execution.Stdout)
	}
}
