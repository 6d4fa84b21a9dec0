package envd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	unaryType  = "application/json"
	streamType = "application/connect+json"
	// frameHeader is a flag and a length.
	frameHeader = 5
	// maxRefusalBytes is how much of a refusal is quoted.
	maxRefusalBytes = 4 << 10
)

// sendJSON speaks to the envd of Alibaba Cloud, in either generation.
func (s rpcSender) sendJSON(request *http.Request) (*http.Response, error) {
	streaming := request.Header.Get("Content-Type") == streamType
	if streaming {
		// On a connection that has carried another call, a stream can fail with a stray 500.
		request = request.WithContext(transport.Unshared(request.Context()))
	}
	send := s.send
	if s.hosted.Dialect == provider.DialectLegacyJSON {
		send = s.sendLegacy
	}
	response, err := send(request)
	if err != nil || response.StatusCode != http.StatusInternalServerError && response.StatusCode != http.StatusForbidden {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxRefusalBytes))
	if err != nil {
		return nil, err
	}
	if refusal := refusalOf(request, response, body, streaming); refusal != nil {
		return nil, wire.ToRPCError(refusal)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// refusalOf reads a failure that is not in Connect's form, whose text Connect would drop and
// which would pass for a lost connection. It returns nil for one that Connect can read.
func refusalOf(request *http.Request, response *http.Response, body []byte, streaming bool) error {
	var fields struct{ Code, Message string } // the gateway spells them with capitals
	isJSON := json.Unmarshal(body, &fields) == nil
	message := cmp.Or(fields.Message, strings.TrimSpace(strings.ToValidUTF8(string(body), "")), response.Status)
	isStart := strings.HasSuffix(request.URL.Path, "/Start")
	switch {
	case fields.Code == "AccessDenied":
		return contract.ErrUnauthorized.Errorf("%s", message)
	case isJSON && !streaming:
		return nil
	case isStart && strings.Contains(message, "executable file not found"),
		isStart && strings.HasPrefix(message, "fork/exec ") && strings.HasSuffix(message, "no such file or directory"):
		return contract.ErrProgramNotFound.Errorf("%s", message).
			Suggest("Check the program's name, that the template has it, and that the work directory exists.")
	case isStart && strings.HasSuffix(message, "permission denied"):
		return contract.ErrPermissionDenied.Errorf("%s", message)
	}
	return contract.ErrServer.Errorf("%s", message)
}

// sendLegacy speaks to an envd below 0.6 on Alibaba Cloud, which wants one
// content type for every call and no frame around a request.
func (s rpcSender) sendLegacy(request *http.Request) (*http.Response, error) {
	streaming := request.Header.Get("Content-Type") == streamType
	request.Header.Set("Content-Type", streamType)
	request.Header.Del("Connect-Protocol-Version")
	if streaming {
		framed, err := io.ReadAll(request.Body)
		if err != nil {
			return nil, err
		}
		bare := framed[min(frameHeader, len(framed)):]
		request.Body, request.GetBody, request.ContentLength = io.NopCloser(bytes.NewReader(bare)), nil, int64(len(bare))
	}
	response, err := s.send(request)
	if err == nil && !streaming && response.Header.Get("Content-Type") == streamType {
		response.Header.Set("Content-Type", unaryType)
	}
	return response, err
}
