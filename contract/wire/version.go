package wire

import (
	"net/http"

	"github.com/agent-sandbox-go/abx/contract"
)

// VersionHeader gives the server's release in each of its replies.
const VersionHeader = "Abx-Version"

// NameReleases adds both releases to the error of a call that the server did not know or
// whose reply was not understood, if the reply's header shows that they differ.
func NameReleases(err *contract.Error, reply http.Header) *contract.Error {
	server := reply.Get(VersionHeader)
	switch err.Kind {
	case contract.ErrRouteNotFound, contract.ErrNotSupported, contract.ErrProtocol:
		if server != "" && server != contract.Version {
			err.Message += " (the server is abx-server " + server[:min(len(server), 64)] + ", and this client is " + contract.Version + ")"
			err.Suggestion = "Use a client and an abx-server of one release. A template's own server is set when its image is built."
		}
	}
	return err
}
