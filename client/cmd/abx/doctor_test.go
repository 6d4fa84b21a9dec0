//go:build linux

package main

import (
	"path/filepath"
	"testing"
)

func TestDoctorNamesTheCureOfEachLack(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	byName := map[string]hostFinding{}
	for _, found := range decode[[]hostFinding](t, abx(t, "doctor", "--json")) {
		if byName[found.Check] = found; found.OK != (found.Problem == "") || found.OK != (found.Remedy == "") {
			t.Errorf("a lack needs a cause and a cure, and nothing else has them: %+v", found)
		}
	}
	if len(byName) != 7 || !byName["user namespaces and Landlock"].OK {
		t.Errorf("the findings are %+v", byName)
	}
	contains(t, byName["QEMU and mke2fs"].Remedy, "apt install qemu-system-x86")
	contains(t, byName["a docker or podman command"].Problem, "neither docker nor podman")

	t.Setenv("ABX_SERVER_BINARY", filepath.Join(t.TempDir(), "absent"))
	got := abxWithInput(t, "", "doctor")
	if contains(t, got.stdout, "missing  user namespaces and Landlock", "Cure: Correct ABX_SERVER_BINARY"); got.status != exitFailure {
		t.Errorf("the status is %d", got.status)
	}
}
