package control

// The variables by which an image or a template tells the server what to add to it. All
// but [CommandsEnv] count only when a provider starts the server.
const (
	// CommandsEnv names a Python file of named commands.
	CommandsEnv = "ABX_SERVER_COMMANDS"
	// ProgramEnv names the image's own server, which takes the place of the provider's.
	ProgramEnv = "ABX_SERVER_PROGRAM"
	// StartEnv is a shell command that starts with the sandbox.
	StartEnv = "ABX_SERVER_START_CMD"
	// ReadyEnv is a shell command that succeeds once the sandbox is ready.
	ReadyEnv = "ABX_SERVER_READY_CMD"
)

// The labels of a template's image.
const (
	// TemplateLabel holds the template, as {"version": 1, "template": {...}}.
	TemplateLabel = "dev.abx.template"
	// ServerLabel does what [ProgramEnv] does.
	ServerLabel = "dev.abx.server"
)
