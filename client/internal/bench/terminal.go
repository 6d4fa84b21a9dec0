//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// echoProgram shows a prompt once its terminal is raw, and then each key that it reads.
var echoProgram = []string{"sh", "-c", "stty raw -echo && printf '>' && exec cat"}

// keystrokes is a contestant that types a key and waits for its echo.
func keystrokes(press func(key []byte) error, screen func() ([]byte, error)) contestant {
	var count int
	return timed(func() error {
		count++
		key := []byte{'a' + byte(count%26)}
		if err := press(key); err != nil {
			return err
		}
		shown, err := screen()
		if err == nil && !bytes.Equal(shown, key) {
			return fmt.Errorf("the terminal showed %q for %q", shown, key)
		}
		return err
	})
}

func (b *bench) echo() (_ []row, err error) {
	contestants := make([]contestant, 5)
	for i, d := range []*daemon{b.abx, b.peer} {
		if d == nil {
			continue
		}
		t, err := d.openTerminal()
		if err != nil {
			return nil, err
		}
		defer t.close()
		contestants[i], contestants[2+i] = keystrokes(t.streamKey, t.screen), keystrokes(t.sendKey, t.screen)
	}
	master, stop, err := terminalHere()
	if err != nil {
		return nil, err
	}
	defer stop()
	shown := make([]byte, 16)
	screen := func() ([]byte, error) {
		n, err := master.Read(shown)
		return shown[:n], err
	}
	if _, err := screen(); err != nil {
		return nil, err
	}
	contestants[4] = keystrokes(func(key []byte) error { _, err := master.Write(key); return err }, screen)
	t, err := b.contest(50, contestants...)
	if err != nil {
		return nil, err
	}
	return []row{
		timeRow("Terminal echo, held stream", 0.5, t[0], t[1], t[4]),
		timeRow("Terminal echo, a call for each key", 0, t[2], t[3], t[4]),
	}, nil
}

type terminal struct {
	*daemon
	selector *envdv1.ProcessSelector
	output   *events
	input    *io.PipeWriter
}

func (d *daemon) openTerminal() (*terminal, error) {
	output, err := d.start(protobuf, &envdv1.StartRequest{
		Process: &envdv1.ProcessConfig{Cmd: echoProgram[0], Args: echoProgram[1:]}, Pty: &envdv1.PTY{Size: &envdv1.PTY_Size{Cols: 80, Rows: 24}},
	})
	if err != nil {
		return nil, err
	}
	_, first, err := output.next()
	keys, input := io.Pipe()
	t := &terminal{d, &envdv1.ProcessSelector{Selector: &envdv1.ProcessSelector_Pid{Pid: first.GetStart().GetPid()}}, output, input}
	if err == nil {
		_, err = t.screen()
	}
	if err != nil {
		return nil, errors.Join(err, output.Close())
	}
	go func() {
		_, err := d.post(processService+"StreamInput", "application/connect+proto", keys)
		keys.CloseWithError(err)
	}()
	_, err = input.Write(protobuf.frame(&envdv1.StreamInputRequest{
		Event: &envdv1.StreamInputRequest_Start{Start: &envdv1.StreamInputRequest_StartEvent{Process: t.selector}},
	}))
	return t, err
}

func typed(key []byte) *envdv1.ProcessInput {
	return &envdv1.ProcessInput{Input: &envdv1.ProcessInput_Pty{Pty: key}}
}

func (t *terminal) streamKey(key []byte) error {
	_, err := t.input.Write(protobuf.frame(&envdv1.StreamInputRequest{
		Event: &envdv1.StreamInputRequest_Data{Data: &envdv1.StreamInputRequest_DataEvent{Input: typed(key)}},
	}))
	return err
}

func (t *terminal) sendKey(key []byte) error {
	return t.call("SendInput", &envdv1.SendInputRequest{Process: t.selector, Input: typed(key)})
}

func (t *terminal) call(method string, request proto.Message) error {
	encoded, err := proto.Marshal(request)
	if err == nil {
		_, err = t.post(processService+method, "application/proto", bytes.NewReader(encoded))
	}
	return err
}

func (t *terminal) screen() ([]byte, error) {
	for {
		if _, event, err := t.output.next(); err != nil || event.GetKeepalive() == nil {
			return event.GetData().GetPty(), err
		}
	}
}

func (t *terminal) close() {
	t.input.Close()
	_ = t.call("SendSignal", &envdv1.SendSignalRequest{Process: t.selector, Signal: envdv1.Signal_SIGNAL_SIGKILL})
	t.output.Close()
}

// terminalHere is the floor: the same program on a terminal of this process.
func terminalHere() (master *os.File, stop func(), err error) {
	if master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, nil, err
	}
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)); err != nil {
		return nil, nil, err
	}
	slave, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	defer slave.Close()
	cmd := exec.Command(echoProgram[0], echoProgram[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = slave, slave, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	return master, func() { master.Close(); _ = cmd.Wait() }, cmd.Start()
}
