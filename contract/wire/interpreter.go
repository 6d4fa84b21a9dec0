package wire

// The routes of E2B's interpreter. A context is at ContextsPath/ID.
const (
	ExecutePath   = "/execute"
	ContextsPath  = "/contexts"
	RestartSuffix = "/restart"
)

// The interpreter's errors are plain text. Ours carry the rest in these headers.
const (
	ErrorKindHeader       = "Abx-Error-Kind"
	ErrorSuggestionHeader = "Abx-Error-Suggestion"
)

// The types of an envdv1.ExecuteEvent.
const (
	EventCount     = "number_of_executions"
	EventStdout    = "stdout"
	EventStderr    = "stderr"
	EventResult    = "result"
	EventError     = "error"
	EventKeepalive = "keepalive"
	EventEnd       = "end_of_execution"
)

// MaxResultBytes bounds one result or error of a cell, as JSON.
const MaxResultBytes = 32 << 20
