package microvm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/handshake"
	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

// orderTimeout is how long a guest has to answer any order but its first.
const orderTimeout = time.Minute

// link is the host's side of a guest's two serial ports.
type link struct {
	linePort, channelPort *net.UnixConn
	// theirs are QEMU's ends. They are kept, so that another QEMU can take them over.
	theirs  [2]*os.File
	channel *vmlink.Channel
	// qemu is the process that has those ends now.
	qemu   atomic.Pointer[qemu]
	closed atomic.Bool

	mu     sync.Mutex // held for a whole order
	line   *vmlink.Line[vmlink.Order, vmlink.Reply]
	orders int
}

func newLink() (l *link, err error) {
	l = &link{}
	if l.linePort, l.theirs[0], err = socketPair(); err != nil {
		return nil, err
	}
	if l.channelPort, l.theirs[1], err = socketPair(); err != nil {
		return nil, err
	}
	l.line = vmlink.NewLine[vmlink.Order, vmlink.Reply](l.linePort, vmlink.MaxReplyBytes)
	return l, nil
}

func socketPair() (*net.UnixConn, *os.File, error) {
	ours, theirs, err := handshake.Pair()
	if err != nil {
		return nil, nil, err
	}
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// open starts the channel, and has serve take each stream that the guest opens.
func (l *link) open(serve func(*link, *vmlink.Stream)) (err error) {
	if l.channel, err = vmlink.NewChannel(l.channelPort, true); err != nil {
		return err
	}
	go func() {
		for {
			stream, err := l.channel.Accept()
			if errors.Is(err, vmlink.ErrFlood) {
				l.condemn(fmt.Sprintf("it flooded its channel to the host, with more than %d connections at once", vmlink.MaxAccepted))
			}
			if err != nil {
				l.condemn("it sent garbage on its channel to the host")
				return
			}
			go serve(l, stream)
		}
	}()
	return nil
}

func (l *link) dial(ctx context.Context, to vmlink.Destination) (*vmlink.Stream, error) {
	stream, err := l.channel.Open(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := stream.Write([]byte{byte(to)}); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}

// condemn ends a guest that has broken the protocol.
func (l *link) condemn(reason string) {
	if !l.isClosed() {
		l.qemu.Load().killBecause(reason)
	}
}

func (l *link) isClosed() bool { return l.closed.Load() }

func (l *link) close() {
	l.closed.Store(true)
	l.linePort.Close()
	l.channelPort.Close()
	l.theirs[0].Close()
	l.theirs[1].Close()
	if l.channel != nil {
		l.channel.Close()
	}
}

// order returns once the guest has answered, or QEMU has gone.
func (l *link) order(ctx context.Context, order vmlink.Order, timeout time.Duration) (vmlink.Reply, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := l.qemu.Load().whileRunning(ctx)
	defer cancel()
	_ = l.linePort.SetDeadline(time.Now().Add(timeout)) // if either fails, the port has closed
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = l.linePort.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted // or it could cut the next order short
		}
	}()

	l.orders++
	order.Number, order.Now = l.orders, time.Now().UnixNano()
	var reply vmlink.Reply
	err := l.line.Send(order)
	for err == nil && reply.Number != order.Number {
		reply, err = l.line.Receive()
	}
	switch {
	case errors.Is(err, vmlink.ErrGarbage):
		l.condemn("it sent garbage in place of an answer to the host")
	case err != nil && ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = contract.ErrTimeout.Errorf("the virtual machine has not answered for %v", timeout).Suggest("Kill the sandbox, if it does not recover.")
	case err == nil:
		err = replyError(reply)
	}
	return reply, err
}

func replyError(reply vmlink.Reply) error {
	switch {
	case reply.Message == "":
		return nil
	case reply.Kind == "":
		return errors.New(printable(reply.Message))
	}
	return contract.ErrorKind(printable(reply.Kind)).Errorf("%s", printable(reply.Message)).Suggest(printable(reply.Suggestion))
}

// hold returns once the guest is fit to be saved. Even if it fails, release must follow.
func (l *link) hold(ctx context.Context) error {
	ctx, cancel := l.qemu.Load().whileRunning(ctx)
	defer cancel()
	sent, err := l.channel.Hold(ctx)
	if err != nil {
		return err
	}
	reply, err := l.order(ctx, vmlink.Order{Hold: &vmlink.Hold{Sent: sent}}, orderTimeout)
	if err != nil {
		return err
	}
	return l.channel.AwaitReceived(ctx, reply.Sent)
}

func (l *link) release(hostPorts []uint16) error {
	defer l.channel.Release()
	_, err := l.order(context.Background(), vmlink.Order{Continue: &vmlink.Continue{HostPorts: hostPorts}}, orderTimeout)
	return err
}
