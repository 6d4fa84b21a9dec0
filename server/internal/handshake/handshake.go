// Package handshake is all that the processes of a starting sandbox say to each other.
//
// A local sandbox starts in three stages, each a run of the same binary. Neighbours share a
// Unix socket pair, and the whole exchange is:
//
//	client                supervisor               builder, which becomes the server
//	  | -- LocalLaunch -->    |                        |  started already, in its namespaces
//	  |                       | -- Plan, descriptors > |  builds the root, drops privileges
//	  |                       | <- Report{Files} ----- |  its /proc and its sockets
//	  |                       | <- end of file ------- |  it has executed the server
//	  |                       | -- Launch -----------> |  (on a second socket pair)
//	  |                       | <- Outcome ----------- |  the server is ready
//	  | <-- Outcome --------- |                        |
//
// In place of either of its two answers the builder may send a Report{Failure}.
//
// LocalLaunch, Launch and Outcome may pass between different releases. They are protobuf
// messages, each ended by closing that direction of the socket, and package orders sends them.
// Plan and Report never leave one binary. They are JSON, after a length of four bytes.
//
// The package imports little, because the builder runs from an init function and waits
// for the initialisers of all that it imports.
package handshake

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// MaxMessageBytes is twice the limit of a client's description, since a supervisor adds to it.
const MaxMessageBytes = 16 << 20

// maxFiles is the most descriptors that the kernel passes with one message.
const maxFiles = 253

// Pair returns the two ends of a new socket pair.
func Pair() (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(pair[0]), "handshake"), os.NewFile(uintptr(pair[1]), "handshake"), nil
}

// File names a descriptor that the builder hands to the supervisor.
type File string

// The descriptors of a [Report].
const (
	// ProcFile is the sandbox's own /proc.
	ProcFile File = "proc"
	// ProxyFile is the proxy's listening socket, on the sandbox's loopback.
	ProxyFile File = "proxy"
	// ChangesFile is the directory that takes what the sandbox writes.
	ChangesFile File = "changes"
	// WholeRootFile takes its place if that directory also holds a copy of the image.
	WholeRootFile File = "whole root"

	// The sockets through which the supervisor catches the sandbox's connections. They are
	// missing if the kernel refused one, and [Report.NoCapture] then says why.
	RouteFile     File = "route"
	NetfilterFile File = "netfilter"
	RawFile       File = "raw"
	CaptureFile   File = "capture"
)

// Cause says why a builder failed, where that changes the error that the user gets.
type Cause string

// The causes of a [Failure].
const (
	// Refused means that the kernel or its configuration is at fault, whatever the plan.
	Refused  Cause = "refused"
	DiskFull Cause = "disk full"
	// ClosedHome means that the sandbox's own directory lies where the builder may not enter.
	ClosedHome Cause = "closed home"
	Other      Cause = ""
)

// Failure is a builder's error.
type Failure struct {
	Cause Cause
	Text  string
}

func (f *Failure) Error() string { return f.Text }

// Report is a message from the builder. It has either files or a failure.
type Report struct {
	Files     map[File]int
	NoCapture string
	Failure   *Failure
}

// wireReport is a [Report] whose descriptors travel beside it, in the order of the names.
type wireReport struct {
	Names     []File
	NoCapture string
	Failure   *Failure
}

// SendPlan tells the builder what to build, and hands it descriptors.
func SendPlan[Plan any](link *os.File, plan *Plan, descriptors ...int) error {
	return send(link, plan, descriptors)
}

// ReceivePlan waits for [SendPlan]. It returns io.EOF if the supervisor has closed the link.
func ReceivePlan[Plan any](link *os.File) (_ *Plan, descriptors []int, err error) {
	plan := new(Plan)
	descriptors, err = receive(link, plan)
	return plan, descriptors, err
}

// SendReport tells the supervisor how the building went.
func SendReport(link *os.File, report Report) error {
	message := wireReport{NoCapture: report.NoCapture, Failure: report.Failure}
	var descriptors []int
	for name, fd := range report.Files {
		message.Names = append(message.Names, name)
		descriptors = append(descriptors, fd)
	}
	return send(link, &message, descriptors)
}

// ReceiveReport waits for [SendReport]. It returns io.EOF if the builder has closed the link.
func ReceiveReport(link *os.File) (Report, error) {
	var message wireReport
	descriptors, err := receive(link, &message)
	if err != nil {
		return Report{}, err
	}
	if len(descriptors) != len(message.Names) {
		return Report{}, fmt.Errorf("%d of the builder's %d descriptors arrived", len(descriptors), len(message.Names))
	}
	report := Report{Files: map[File]int{}, NoCapture: message.NoCapture, Failure: message.Failure}
	for i, name := range message.Names {
		report.Files[name] = descriptors[i]
	}
	return report, nil
}

func send[Message any](link *os.File, message *Message, descriptors []int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(descriptors) > 0 {
		rights = unix.UnixRights(descriptors...)
	}
	length := binary.BigEndian.AppendUint32(nil, uint32(len(body)))
	if err := unix.Sendmsg(int(link.Fd()), length, rights, nil, unix.MSG_NOSIGNAL); err != nil {
		return os.NewSyscallError("sendmsg", err)
	}
	_, err = link.Write(body)
	return err
}

func receive[Message any](link *os.File, message *Message) (descriptors []int, err error) {
	length, rights := make([]byte, 4), make([]byte, unix.CmsgSpace(4*maxFiles))
	n, rightsLength, _, _, err := unix.Recvmsg(int(link.Fd()), length, rights, unix.MSG_CMSG_CLOEXEC|unix.MSG_WAITALL)
	if err != nil {
		return nil, os.NewSyscallError("recvmsg", err)
	}
	if n == 0 {
		return nil, io.EOF
	}
	controls, err := unix.ParseSocketControlMessage(rights[:rightsLength])
	if err != nil {
		return nil, err
	}
	if len(controls) > 0 {
		if descriptors, err = unix.ParseUnixRights(&controls[0]); err != nil {
			return nil, err
		}
	}
	size := binary.BigEndian.Uint32(length)
	if size > MaxMessageBytes {
		return nil, errors.New("a message of the handshake is too large")
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(link, body); err != nil {
		return nil, fmt.Errorf("read a message of the handshake: %v", err) //nolint:errorlint // An EOF here is no clean end.
	}
	return descriptors, json.Unmarshal(body, message)
}
