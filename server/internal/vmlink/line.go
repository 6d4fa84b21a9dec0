// Package vmlink is all that a virtual machine's first process and its supervisor say to each other.
//
// They share two serial ports. On the [Line] the supervisor gives one order at a time, and the
// guest answers it. The [Channel] carries every connection, into the server and out to egress.
//
// A snapshot holds a guest of one release and may be resumed by a supervisor of a later one, so
// what is here can only grow, unless [Version] does. The supervisor trusts nothing that it reads.
package vmlink

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"

	"github.com/agent-sandbox-go/abx/server/internal/identity"
)

// Version is that of this protocol.
const Version = 1

// InitStage is the argument with which the kernel runs abx-server.
const InitStage = "__abx-init"

// BootModulesDir is where the initial file system has the modules that init loads first.
const BootModulesDir = "/boot-modules"

// LastWords begins the console line in which init says why it stops the machine.
const LastWords = "abx-init: "

// The numbers of the two ports.
const (
	LinePort    = 1
	ChannelPort = 2
)

// The serial numbers of the three disks.
const (
	RootDisk    = "root"
	ModulesDisk = "modules"
	ChangesDisk = "changes"
)

// Order has one of its parts set, beside the first two fields.
type Order struct {
	// Number comes back in the reply, which tells that from a late reply to an earlier order.
	Number int
	// Now is the host's time, in nanoseconds since 1970.
	Now int64

	// Boot is the first order. The guest builds its root, and starts its server.
	Boot *Setup `json:",omitempty"`
	// Hold makes the guest fit to be saved: its workload frozen, its disk written, its channel empty.
	Hold *Hold `json:",omitempty"`
	// Continue undoes Hold, in the machine that was held.
	Continue *Continue `json:",omitempty"`
	// Renew undoes Hold in a copy, which drops the connections of its source and becomes another sandbox.
	Renew *Setup `json:",omitempty"`
	// Show replaces the host ports.
	Show *Continue `json:",omitempty"`
}

// Setup says who a sandbox is.
type Setup struct {
	// Launch is a controlv1.Launch, encoded.
	Launch   []byte
	Hostname string
	// Seed is fresh randomness.
	Seed []byte
	// Account and WorkDir count only at a boot. Account is one that abx adds if IsAccountAdded.
	Account        identity.Account
	IsAccountAdded bool
	WorkDir        string
	Nested         bool
	RuntimeFiles   map[string][]byte
	HostPorts      []uint16
	// CPUs, MemoryBytes and Processes limit the commands. Zero is no limit.
	CPUs                   float64
	MemoryBytes, Processes int64
}

// Hold carries the count that [Channel.Hold] has returned.
type Hold struct{ Sent int64 }

// Continue carries what may have changed during a pause.
type Continue struct{ HostPorts []uint16 }

// Reply answers an [Order].
type Reply struct {
	Number int
	// Kind, Message and Suggestion are those of an error. Message is empty if all went well.
	Kind, Message, Suggestion string `json:",omitempty"`
	// Sent answers a Hold.
	Sent int64 `json:",omitempty"`
}

// The most that a message may take. A launch description can be large, and a reply cannot.
const (
	MaxOrderBytes = 32 << 20
	MaxReplyBytes = 32 << 10
)

// ErrGarbage means that the other side has broken the protocol.
var ErrGarbage = errors.New("it sent garbage")

// Line carries JSON messages, one to a line. It sends those of type Out, and receives In.
type Line[Out, In Order | Reply] struct {
	port     io.Writer
	reader   *bufio.Reader
	maxBytes int
	// begun is the start of a message whose reading was cut short by a deadline.
	begun []byte
}

// NewLine returns a line that refuses a message longer than maxBytes.
func NewLine[Out, In Order | Reply](port io.ReadWriter, maxBytes int) *Line[Out, In] {
	return &Line[Out, In]{port: port, reader: bufio.NewReader(port), maxBytes: maxBytes}
}

// Send writes a message.
func (l *Line[Out, In]) Send(message Out) error { return json.NewEncoder(l.port).Encode(message) }

// Receive reads one. After an error of the port, it can be called again.
func (l *Line[Out, In]) Receive() (message In, err error) {
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = l.reader.ReadSlice('\n')
		if l.begun = append(l.begun, part...); len(l.begun) > l.maxBytes {
			return message, ErrGarbage
		}
	}
	if err != nil {
		return message, err
	}
	defer func() { l.begun = nil }()
	if json.Unmarshal(l.begun, &message) != nil {
		return message, ErrGarbage
	}
	return message, nil
}
