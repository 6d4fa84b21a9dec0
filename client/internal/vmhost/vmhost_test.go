package vmhost

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestKVMFaults(t *testing.T) {
	device := filepath.Join(t.TempDir(), "kvm")
	expect := func(cpuinfo, want string) {
		t.Helper()
		if cause, cure := kvmFault(cpuinfo, device); !strings.Contains(cause, want) || (cause == "") != (want == "") || (cure == "") != (want == "") {
			t.Errorf("got %q and %q, want %q", cause, cure, want)
		}
	}
	expect("flags : fpu vmx", "open "+device)
	if err := os.WriteFile(device, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	expect("flags : fpu svm_lock", "no vmx or svm flag") // though the device opens
	expect("flags : fpu svm\n", "")
}
