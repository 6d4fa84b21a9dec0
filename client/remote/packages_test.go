package remote_test

import (
	"archive/zip"
	"bytes"
	"context"
	"io"
	"os/exec"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/remote"
)

var python = remote.Register("python", func(ctx context.Context, source string) (string, error) {
	output, err := exec.CommandContext(ctx, "python3", "-c", source).CombinedOutput()
	return string(output), err
})

func TestPackagesAreInstalledFirst(t *testing.T) {
	testbed.Need(t, "pip3")
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"greeting.py":                   "WORD = 'hello'",
		"greeting-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
		"greeting-1.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greeting-1.dist-info/RECORD":   "",
	} {
		file, err := archive.Create(name)
		testbed.Check(t, err)
		_, err = io.WriteString(file, content)
		testbed.Check(t, err)
	}
	testbed.Check(t, archive.Close())
	ctx := t.Context()
	sb, err := client.Create(ctx, client.Spec{Network: client.Network{Off: true}, Env: map[string]string{"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/tmp/wheels"}})
	testbed.Check(t, err)
	defer sb.Kill(ctx)
	testbed.Check(t, sb.Files().Write(ctx, "/tmp/wheels/greeting-1-py3-none-any.whl", &wheel))

	if got, err := python.Call(ctx, sb, "import greeting; print(greeting.WORD)", remote.WithPackages("greeting>=1")); err != nil || got != "hello\n" {
		t.Errorf("got %q, %v", got, err)
	}
	_, err = python.Call(ctx, sb, "", remote.WithPackages("absent"))
	testbed.ExpectError(t, err, client.ErrExecution, "absent")
	_, err = python.Call(ctx, sb, "", remote.WithPackages("--user"))
	testbed.ExpectError(t, err, client.ErrInvalidArgument)
}
