package control

// Where a provider puts the server and its launch description in a container whose image
// has neither. The server adds InjectedDir to its commands' PATH.
const (
	InjectedDir    = "/.abx"
	InjectedServer = InjectedDir + "/abx-server"
	// InjectedAlias is a link to InjectedServer.
	InjectedAlias  = InjectedDir + "/agent-sandbox-server"
	InjectedLaunch = InjectedDir + "/launch"
)

// InjectedPort is where an injected server listens.
const InjectedPort = 9000

// The first arguments with which a provider runs abx-server for other work in a container.
const (
	// InstallArg fills InjectedDir with the server itself, and with the launch description
	// at the path that follows.
	InstallArg = "__abx-install"
	// NoteUserArg records who it runs as in InjectedDir. A server whose launch description
	// names no user runs its commands as that one.
	NoteUserArg = "__abx-note-user"
	// RelayArg joins standard input and output to InjectedPort.
	RelayArg = "__abx-relay"
)
