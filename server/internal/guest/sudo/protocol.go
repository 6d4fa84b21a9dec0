package sudo

import "syscall"

// The program and the broker talk in JSON over an abstract Unix socket:
//
//	sudo                           broker
//	  | <-- greeting ---------------- |   most exchanges end here
//	  | --- one byte, descriptors --> |   stdin, stdout, stderr and the directory
//	  | --- request ----------------> |   it starts the command
//	  | --- signalling, any number -> |
//	  | <-- outcome ----------------- |
//
// If sudo leaves before the outcome, the command's process group is killed. An image may bring
// a server of another release, so fields may be added, and none may change.

const socketName = "@abx-sudo"

// passedFiles is the number of descriptors that come with a request.
const passedFiles = 4

type ids struct{ UID, GID int }

type greeting struct {
	// Refusal, unless empty, says why the caller may not go on.
	Refusal string
	// RealSudoMayDecide lets an installed sudo take a call that this one cannot.
	RealSudoMayDecide bool
	// OneID is the only id of a sandbox without accounts, or nil.
	OneID *ids
	// Variables names those that every command of the sandbox starts with.
	Variables []string
}

type request struct {
	// Args, which are those of [jobStage], and Env are bytes because they need not be UTF-8.
	Args, Env [][]byte
	// OwnsTerminal makes standard input the command's controlling terminal.
	OwnsTerminal bool
}

type signalling struct {
	Signal syscall.Signal
	// ToGroup sends it to the command's process group, as a terminal would.
	ToGroup bool
}

type outcome struct {
	// Failure, unless empty, says why the command did not start.
	Failure string
	Status  syscall.WaitStatus
}

func convert[To, From string | []byte](from []From) []To {
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = To(item)
	}
	return to
}
