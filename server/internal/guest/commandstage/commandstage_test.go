package commandstage

import (
	"fmt"
	"os"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/vfork"
)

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
