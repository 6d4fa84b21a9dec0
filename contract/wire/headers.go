package wire

// These headers tell a slow call from one whose connection has gone silent, on every face.
// A client names a call, and after a silence asks about it in a health check on another connection.
const (
	// CallHeader names a call, with at most 64 random characters.
	CallHeader = "Abx-Call"
	// AskCallHeader, on any request, asks about the call of that name.
	AskCallHeader = "Abx-Ask-Call"
	// CallStateHeader is the answer. It is [CallUnknown], or two numbers and a space between them:
	// the bytes of the reply's body that the server has flushed, and the milliseconds for which
	// it has now been waiting to read from the call's connection or write to it.
	CallStateHeader = "Abx-Call-State"
	// CallUnknown says that the call has not arrived, or has ended.
	CallUnknown = "unknown"
)

// These headers order the envd requests that change files.
const (
	// ChangeHeader has a random name for the change, a space, and the number of this attempt,
	// from 1. An attempt takes no effect once a later one has arrived.
	ChangeHeader = "Abx-Change"
	// AbandonedHeader has the names of changes that the client has given up, with spaces between
	// them. None of them takes effect after this request does.
	AbandonedHeader = "Abx-Abandoned"
	// MaxAbandoned is the most names that it may have.
	MaxAbandoned = 128
)
