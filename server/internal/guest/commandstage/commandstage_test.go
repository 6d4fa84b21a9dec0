package commandstage

import (
	"fmt"
	"os"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/vfork"
)

func TestOptionsOfTheFirstReleasesServerAreUnderstood(t *testing.T) {
	for text, want := range map[string]options{
		"true 3 0":       {asRoot: true, firstCgroup: 3, uid: 1000, gid: 1000},
		"false 4 2":      {firstCgroup: 4, cgroups: 2, uid: 1000, gid: 1000},
		"true 3 1 33 34": {asRoot: true, firstCgroup: 3, cgroups: 1, uid: 33, gid: 34},
	} {
		if got, err := parseOptions(text); err != nil || got != want {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "true 3", "true 3 0 33", "true 3 0 x 1"} {
		if _, err := parseOptions(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestFirstReleasesStageFindsTheCgroups(t *testing.T) {
	attr := &vfork.Attr{Files: []uintptr{0, 0, 0}, CgroupEntrances: []*os.File{os.Stderr}}
	_, argv := AsRoot("/bin/true", []string{"true"}, attr)
	var asRoot bool
	var first, count int
	if _, err := fmt.Sscan(argv[2], &asRoot, &first, &count); err != nil || !asRoot || first != 3 || count != 1 {
		t.Fatalf("it is told %q: %v", argv[2], err)
	}
	if attr.Files[first] != os.Stderr.Fd() || attr.CgroupEntrances != nil {
		t.Errorf("it starts with %+v", attr)
	}
}
