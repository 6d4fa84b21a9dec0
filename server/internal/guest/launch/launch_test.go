package launch_test

import (
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/guest/launch"
)

func inline(description *controlv1.Launch) string {
	encoded, _ := proto.Marshal(description)
	return control.FromBase64 + base64.StdEncoding.EncodeToString(encoded)
}

func TestTakeLeavesNothingBehind(t *testing.T) {
	want := &controlv1.Launch{Version: control.Version, Token: "secret", Env: map[string]string{"A": "1"}}
	file := filepath.Join(t.TempDir(), "launch")
	encoded, _ := proto.Marshal(want)
	if err := os.WriteFile(file, encoded, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, source := range []string{inline(want), control.FromFile + file} {
		t.Setenv(control.LaunchEnv, source)
		got, err := launch.Take()
		if err != nil || !proto.Equal(got.Launch, want) {
			t.Fatalf("got %v: %v", got, err)
		}
		if again, err := launch.Take(); again != nil || err != nil {
			t.Errorf("the variable is still set: %v", err)
		}
	}
	if _, err := os.Stat(file); err == nil {
		t.Error("the file is still there")
	}
}

func TestTakeRefuses(t *testing.T) {
	later := &controlv1.Launch{Version: control.Version, Release: "v1.9.0", Token: "secret"}
	later.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	for source, cause := range map[string]string{
		inline(later): "abx-server " + contract.Version + " cannot start a sandbox for a client of release v1.9.0",
		inline(&controlv1.Launch{Version: control.Version + 1, Token: "secret"}): "version 2",
		inline(&controlv1.Launch{Version: control.Version}):                      "no token",
		control.FromBase64 + "secret!!":                                          "base64",
		control.FromFile + "/missing":                                            "/missing",
		"secret":                                                                 "no known form",
	} {
		t.Setenv(control.LaunchEnv, source)
		if _, err := launch.Take(); !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("want an error about %q that holds no secret, got %v", cause, err)
		}
	}
}
