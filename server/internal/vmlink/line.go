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
	port  io.Writer
	lines *LineReader
}

// NewLine returns a line that refuses a message longer than maxBytes.
func NewLine[Out, In Order | Reply](port io.ReadWriter, maxBytes int) *Line[Out, In] {
	return &Line[Out, In]{port: port, lines: NewLineReader(port, maxBytes)}
}

// Send writes a message.
func (l *Line[Out, In]) Send(message Out) error { return json.NewEncoder(l.port).Encode(message) }

// Receive reads one. After an error of the port, it can be called again.
func (l *Line[Out, In]) Receive() (message In, err error) {
	line, err := l.lines.Read()
	if err == nil && json.Unmarshal(line, &message) != nil {
		err = ErrGarbage
	}
	return message, err
}

// LineReader reads lines. Unlike a bufio.Scanner, it goes on after a deadline has passed.
type LineReader struct {
	reader   *bufio.Reader
	maxBytes int
	// begun is the start of a line whose reading was cut short.
	begun []byte
}

// NewLineReader returns a reader for which a line longer than maxBytes is [ErrGarbage].
func NewLineReader(from io.Reader, maxBytes int) *LineReader {
	return &LineReader{reader: bufio.NewReader(from), maxBytes: maxBytes}
}

// Read returns the next whole line.
func (r *LineReader) Read() (line []byte, err error) {
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = r.reader.ReadSlice('\n')
		if r.begun = append(r.begun, part...); len(r.begun) > r.maxBytes {
			return nil, ErrGarbage
		}
	}
	if err == nil {
		line, r.begun = r.begun, nil
	}
	return line, err
}
