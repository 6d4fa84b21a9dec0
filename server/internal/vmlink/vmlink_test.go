package vmlink_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, hostPort, guestPort net.Conn) (host, guest *vmlink.Channel) {
	host, err := vmlink.NewChannel(hostPort, true)
	check(t, err)
	t.Cleanup(host.Close)
	guest, err = vmlink.NewChannel(guestPort, false)
	check(t, err)
	t.Cleanup(guest.Close)
	return host, guest
}

func streams(t *testing.T, host, guest *vmlink.Channel) (opened, accepted *vmlink.Stream) {
	opened, err := host.Open(t.Context())
	check(t, err)
	accepted, err = guest.Accept()
	check(t, err)
	return opened, accepted
}

func TestCloseDeliversWhatWasWrittenAndStopsTheOtherSide(t *testing.T) {
	hostPort, guestPort := net.Pipe()
	host, guest := connect(t, hostPort, guestPort)
	opened, accepted := streams(t, host, guest)
	_, err := io.WriteString(opened, "last words")
	check(t, errors.Join(err, opened.Close()))
	if got, err := io.ReadAll(accepted); string(got) != "last words" || err != nil {
		t.Fatalf("got %q, %v", got, err)
	}
	// This is far more than a window, so it would wait for ever if nothing stopped it.
	if _, err := accepted.Write(make([]byte, 8<<20)); err == nil {
		t.Error("a write to a closed stream has succeeded")
	}
}

func TestHeldChannelLeavesACleanPort(t *testing.T) {
	hostPort, guestPort := net.Pipe()
	host, guest := connect(t, hostPort, guestPort)
	opened, accepted := streams(t, host, guest)
	go func() { _, _ = io.Copy(accepted, accepted) }()
	go func() { _, _ = opened.Write(make([]byte, 256<<20)) }()
	_, err := io.CopyN(io.Discard, opened, 1<<20)
	check(t, err)
	go func() { _, _ = io.Copy(io.Discard, opened) }()

	hostSent, hostErr := host.Hold(t.Context())
	guestSent, guestErr := guest.Hold(t.Context())
	check(t, errors.Join(hostErr, guestErr, guest.AwaitReceived(t.Context(), hostSent), host.AwaitReceived(t.Context(), guestSent)))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if guest.AwaitReceived(cancelled, hostSent+1) == nil {
		t.Error("more has arrived than was sent")
	}
	host.Close()
	guest.Close()

	host, guest = connect(t, hostPort, guestPort)
	opened, accepted = streams(t, host, guest)
	_, err = io.WriteString(opened, "anew")
	check(t, errors.Join(err, opened.CloseWrite()))
	if got, err := io.ReadAll(accepted); string(got) != "anew" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzReply(f *testing.F) {
	f.Add([]byte("{\"Number\":1,\"Sent\":5}\n"))
	f.Add([]byte("{\"Number\":"))
	f.Add([]byte(strings.Repeat("[", 5000) + "\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		const limit = 4500
		_, err := vmlink.NewLine[vmlink.Order, vmlink.Reply](bytes.NewBuffer(sent), limit).Receive()
		line, _, isWhole := bytes.Cut(sent, []byte("\n"))
		switch {
		case len(line) > limit && !errors.Is(err, vmlink.ErrGarbage):
			t.Errorf("a line of %d bytes gave %v", len(line), err)
		case !isWhole && err == nil:
			t.Error("half a line was taken for a reply")
		}
	})
}

func FuzzPurpose(f *testing.F) {
	f.Add([]byte{byte(vmlink.Connection), 192, 0, 2, 1, 1, 187})
	f.Add([]byte("garbage!"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		if purpose, err := vmlink.ReadPurpose(bytes.NewReader(sent)); err == nil && !bytes.HasPrefix(sent, purpose.Encode()) {
			t.Errorf("%x was read as %+v", sent, purpose)
		}
	})
}
