//go:build linux

package main

import (
	"errors"
	"log"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/wire"
)

const bareTerminalPath = "/terminal"

// runHere is the floor of a command: the same work without a server.
func runHere(want digest, argv ...string) error {
	var stdout, stderr digest
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return err
	}
	return want.expect(stdout)
}

// serveBare is the least that a server on net/http can do. It checks nothing, and its upload is not atomic.
func serveBare(port string) error {
	http.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("GET "+wire.FilesPath, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeFile(w, r, r.FormValue("path"))
	})
	http.HandleFunc("POST "+wire.FilesPath, func(w http.ResponseWriter, r *http.Request) {
		path := r.URL.Query().Get("path")
		_ = os.Remove(path) // ext4 flushes a file that was truncated
		file, err := os.Create(path)
		if err == nil {
			err = errors.Join(copyBuffered(file, r.Body), file.Close())
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	terminal := sync.OnceValue(func() *os.File {
		master, _, err := terminalHere()
		if err != nil {
			log.Fatal(err)
		}
		return master
	})
	http.HandleFunc("POST "+bareTerminalPath, func(_ http.ResponseWriter, r *http.Request) { _ = copyBuffered(terminal(), r.Body) })
	http.HandleFunc("GET "+bareTerminalPath, func(w http.ResponseWriter, _ *http.Request) {
		screen := reading(terminal())
		for http.NewResponseController(w).Flush() == nil {
			shown, err := screen()
			if _, _ = w.Write(shown); err != nil {
				return
			}
		}
	})
	return http.ListenAndServe("127.0.0.1:"+port, nil)
}

// terminalHere is the echo program on a terminal of this process, past its prompt.
func terminalHere() (master *os.File, stop func(), err error) {
	if master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, nil, err
	}
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err != nil {
		return nil, nil, err
	}
	if err := unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		return nil, nil, err
	}
	slave, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	defer slave.Close()
	cmd := exec.Command(echoProgram[0], echoProgram[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = slave, slave, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	if err = cmd.Start(); err == nil {
		_, err = reading(master)()
	}
	return master, func() { master.Close(); _ = cmd.Wait() }, err
}
