//go:build linux

// Command bench measures abx beside its rivals, and prints the table of docs/performance.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// bench is one run.
type bench struct {
	ctx  context.Context
	dir  string
	span time.Duration

	peerURL, peerCommand, dockerImage, earlierServer, kernel string

	abx, peer, bare *daemon
}

// A measurement gives rows of the table.
type measurement struct {
	name string
	run  func(*bench) ([]row, error)
}

var measurements = []measurement{
	{"true", (*bench).runTrue}, {"rate", (*bench).runRate}, {"stdout", (*bench).stdout},
	{"transfer", (*bench).transfer}, {"small", (*bench).smallFile}, {"echo", (*bench).echo},
	{"start", (*bench).start}, {"memory", (*bench).memory},
	{"create", (*bench).create}, {"cycles", (*bench).cycles}, {"fork", (*bench).fork}, {"idle", (*bench).idleMemory},
	{"client", (*bench).roundTrip}, {"root", (*bench).asRoot}, {"limits", (*bench).withLimits}, {"gateway", (*bench).gateway},
	{"pool", (*bench).pool}, {"crowd", (*bench).crowd}, {"microvm", (*bench).microVM},
	{"cell", (*bench).cell}, {"record", (*bench).record}, {"gibibyte", (*bench).gibibyte}, {"network", (*bench).network}, {"rename", (*bench).rename},
	{"thousands", (*bench).thousands}, // last, since the kernel takes a while to clear so many away
}

func main() {
	log.SetFlags(0)
	b := &bench{}
	flag.StringVar(&b.peerURL, "peer", "", "`URL` of an envd that runs on this machine, as this user")
	flag.StringVar(&b.peerCommand, "peer-command", "", "`words` that start another envd on {port}, for the rows on start and memory")
	flag.StringVar(&b.dockerImage, "docker-image", "", "`image` for docker run, which the engine has already")
	flag.StringVar(&b.earlierServer, "earlier-server", "", "`path` of another abx-server, to compare a create with")
	flag.StringVar(&b.kernel, "kernel", os.Getenv("ABX_TEST_KERNEL"), "`file` of a kernel, for the rows on microVMs")
	flag.DurationVar(&b.span, "span", 5*time.Second, "`time` for which the contestants of one measurement take turns")
	only := flag.String("only", "", "`pattern` for the names of the measurements to run")
	bare := flag.String("serve-bare", "", "be the bare handler on this `port`; for the benchmark's own use")
	chore := flag.String("chore", "", "do and time this `work`; for the benchmark's own use")
	flag.Parse()
	if *chore != "" {
		if err := doChore(*chore); err != nil {
			log.Fatal(err)
		}
		return
	}
	if *bare != "" {
		log.Fatal(serveBare(*bare))
	}
	wanted, err := regexp.Compile(*only)
	if err == nil && !slices.ContainsFunc(measurements, func(m measurement) bool { return wanted.MatchString(m.name) }) {
		err = fmt.Errorf("-only %q matches no measurement: docs/performance.md lists their names", *only)
	}
	if err == nil {
		b.ctx, _ = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = b.run(wanted)
	}
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func (b *bench) run(wanted *regexp.Regexp) (err error) {
	if b.dir, err = os.MkdirTemp("", "abx-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := testbed.Build(testbed.ServerPackage, b.path("abx-server")); err != nil {
		return err
	}
	for name, value := range map[string]string{"ABX_SERVER_BINARY": b.path("abx-server"), "ABX_HOME": b.path("home"), "ABX_PROVIDER": "local"} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	if b.abx, err = b.launch(b.abxCommand()); err != nil {
		return err
	}
	defer b.abx.stop()
	if b.bare, err = b.launch([]string{"/proc/self/exe", "-serve-bare", "{port}"}); err != nil {
		return err
	}
	defer b.bare.stop()
	if b.peerURL != "" {
		b.peer = newDaemon(b.ctx, strings.TrimSuffix(b.peerURL, "/"))
	}

	printHead(os.Stdout)
	for _, m := range measurements {
		if !wanted.MatchString(m.name) {
			continue
		}
		rows, err := m.run(b)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		for _, r := range rows {
			fmt.Println(r)
		}
	}
	return nil
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }
