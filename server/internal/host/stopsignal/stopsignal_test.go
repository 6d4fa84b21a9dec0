package stopsignal_test

import (
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/stopsignal"
)

const signalEnv = "STOPSIGNAL_TEST"

func TestEachSignalEndsTheContextAndNotTheProcess(t *testing.T) {
	if number, err := strconv.Atoi(os.Getenv(signalEnv)); err == nil {
		signalSelf(t, unix.Signal(number))
		return
	}
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP} {
		cmd := exec.Command(os.Args[0], "-test.run", t.Name(), "-test.timeout", "1m")
		cmd.Env = append(os.Environ(), signalEnv+"="+strconv.Itoa(int(signal)))
		if said, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(said), "PASS") {
			t.Errorf("%v: %v\n%s", signal, err, said)
		}
	}
}

func signalSelf(t *testing.T, signal unix.Signal) {
	ctx, err := stopsignal.Catch()
	if err != nil {
		t.Fatal(err)
	}
	if runtime.GC(); ctx.Err() != nil {
		t.Fatal("the context ended before any signal")
	}
	for range 100 {
		if err := unix.Kill(os.Getpid(), signal); err != nil {
			t.Fatal(err)
		}
		<-ctx.Done()
		runtime.GC()
	}
}
