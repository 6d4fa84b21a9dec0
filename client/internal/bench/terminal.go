//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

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

func reading(screen io.Reader) func() ([]byte, error) {
	shown := make([]byte, 16)
	return func() ([]byte, error) {
		n, err := screen.Read(shown)
		return shown[:n], err
	}
}

func (b *bench) echo() (_ []row, err error) {
	contestants := make([]contestant, 6)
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
	contestants[4] = keystrokes(func(key []byte) error { _, err := master.Write(key); return err }, reading(master))
	shown, err := b.bare.send(http.MethodGet, bareTerminalPath, "", nil)
	if err != nil {
		return nil, err
	}
	defer shown.Close()
	keys, err := b.bare.hold(bareTerminalPath)
	if err != nil {
		return nil, err
	}
	defer keys.Close()
	contestants[5] = keystrokes(keys.send, reading(shown))
	t, err := b.contest(50, contestants...)
	if err != nil {
		return nil, err
	}
	return []row{
		timeRow("Terminal echo over a held stream", 0.5, t[0], t[1], t[4]),
		timeRow("The same, beside envd with a call for each key", 0, t[0], t[3], t[4]),
		{work: "The same, beside a bare handler", unit: milliseconds, abx: t[0].median(), rivalName: "`net/http`", rival: t[5].median()},
		timeRow("Terminal echo, both with a call for each key", 0, t[2], t[3], t[4]),
	}, nil
}

type terminal struct {
	*daemon
	selector *envdv1.ProcessSelector
	output   *events
	input    *heldRequest
}

func (d *daemon) openTerminal() (*terminal, error) {
	output, err := d.start(protobuf, &envdv1.StartRequest{
		Process: &envdv1.ProcessConfig{Cmd: echoProgram[0], Args: echoProgram[1:]}, Pty: &envdv1.PTY{Size: &envdv1.PTY_Size{Cols: 80, Rows: 24}},
	})
	if err != nil {
		return nil, err
	}
	_, first, err := output.next()
	t := &terminal{d, &envdv1.ProcessSelector{Selector: &envdv1.ProcessSelector_Pid{Pid: first.GetStart().GetPid()}}, output, nil}
	if err == nil {
		_, err = t.screen()
	}
	if err == nil {
		t.input, err = d.hold(processService + "StreamInput")
	}
	if err != nil {
		return nil, errors.Join(err, output.Close())
	}
	return t, t.input.send(protobuf.frame(&envdv1.StreamInputRequest{
		Event: &envdv1.StreamInputRequest_Start{Start: &envdv1.StreamInputRequest_StartEvent{Process: t.selector}},
	}))
}

func typed(key []byte) *envdv1.ProcessInput {
	return &envdv1.ProcessInput{Input: &envdv1.ProcessInput_Pty{Pty: key}}
}

func (t *terminal) streamKey(key []byte) error {
	return t.input.send(protobuf.frame(&envdv1.StreamInputRequest{
		Event: &envdv1.StreamInputRequest_Data{Data: &envdv1.StreamInputRequest_DataEvent{Input: typed(key)}},
	}))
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

// heldRequest is a request whose body never ends. Each piece is sent by the caller
// itself, where net/http would add a switch of threads to every key.
type heldRequest struct{ net.Conn }

func (d *daemon) hold(path string) (*heldRequest, error) {
	host := strings.TrimPrefix(d.url, "http://")
	conn, err := net.Dial("tcp", host)
	if err == nil {
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/connect+proto\r\nTransfer-Encoding: chunked\r\n\r\n", path, host)
	}
	return &heldRequest{conn}, err
}

func (r *heldRequest) send(piece []byte) error {
	_, err := fmt.Fprintf(r, "%x\r\n%s\r\n", len(piece), piece)
	return err
}
