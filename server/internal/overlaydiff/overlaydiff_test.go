package overlaydiff_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/overlaydiff"
)

// Real overlays are tested through the local provider. A whole copy needs a kernel before 6.6 there.
func TestAWholeCopy(t *testing.T) {
	dir := t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	sh := func(line string) {
		cmd := exec.Command("sh", "-ec", line)
		cmd.Dir = dir
		check(cmd.Run())
	}
	open := func(name string) int {
		fd, err := unix.Open(filepath.Join(dir, name), unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		check(err)
		t.Cleanup(func() { unix.Close(fd) })
		return fd
	}
	sh(`mkdir -p lower/d; cd lower; for f in kept edited hosts d/gone; do echo old >$f; touch -t 202001010000 $f; done
		cp -a . ../upper; cd ../upper; echo setup >hosts; : >empty; seq 30000 >large; cp large grown`)
	layers := overlaydiff.Layers{Upper: open("upper"), Lower: []int{open("lower")}, Whole: true}
	recorded, err := overlaydiff.Record(layers, time.Now().Add(-time.Hour))
	check(err)
	sent, err := json.Marshal(recorded)
	check(err)
	var baseline overlaydiff.Baseline
	check(json.Unmarshal(sent, &baseline))

	sh("cd upper; rm -r d; echo new >edited; touch -r kept edited; echo mine >hosts; touch empty; echo >>grown")
	request := &controlv1.ListChangesRequest{MaxChanges: 5, MaxFileBytes: 100, MaxContentBytes: 1000}
	response, err := overlaydiff.Compare(layers, baseline, request)
	check(err)
	var got strings.Builder
	for _, change := range response.GetChanges() {
		fmt.Fprintf(&got, "%s %q %q;", change.GetPath(), change.GetBefore().GetContent(), change.GetAfter().GetContent())
	}
	if want := `/d "" "";/d/gone "old\n" "";/edited "old\n" "new\n";/grown "" "";/hosts "setup\n" "mine\n";`; got.String() != want {
		t.Errorf("got  %s\nwant %s", got.String(), want)
	}
	request.MaxChanges--
	if response, err := overlaydiff.Compare(layers, baseline, request); !response.GetTooMany() {
		t.Errorf("past the limit: %v, %v", response, err)
	}
}
