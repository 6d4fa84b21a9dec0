package envd

import (
	"bytes"
	"io"
	"net/http"
)

const (
	unaryType  = "application/json"
	streamType = "application/connect+json"
	// frameHeader is a flag and a length.
	frameHeader = 5
)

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
	response, err := s.Link.RoundTrip(request)
	if err == nil && !streaming && response.Header.Get("Content-Type") == streamType {
		response.Header.Set("Content-Type", unaryType)
	}
	return response, err
}
