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

	// SealArg closes the container's network to all but a gateway, and goes on with the arguments that follow.
	SealArg = "__abx-seal"
	// GatewayArg runs a gateway, from the controlv1.GatewayLaunch at the path that follows.
	GatewayArg = "__abx-gateway"
	// SetNetworkArg, in a gateway's container, reads a controlv1.Network and answers with a
	// controlv1.Outcome, each after its length as a varint.
	SetNetworkArg = "__abx-set-network"

	// TrackArg notes what files the image has, and then serves. If RestoreArg follows, it first waits for that.
	TrackArg = "__abx-track"
	// SaveArg prints an archive of what has changed since TrackArg.
	SaveArg = "__abx-save-changes"
	// RestoreArg reads such an archive, and applies it.
	RestoreArg = "__abx-restore-changes"
)

// OutcomePrefix begins the line in which SealArg or GatewayArg says how its start went. The rest
// of the line is a controlv1.Outcome in JSON.
const OutcomePrefix = "abx-outcome: "

// UsagePath answers a GET that has the launch token with a controlv1.MeasureResponse in binary
// protobuf. Only a server in a container has it.
const UsagePath = "/abx.control.v1/usage"
