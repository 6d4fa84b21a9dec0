// Package envd serves the protocol of E2B's envd, with our additions for resuming:
// processes and files over Connect, and file content over plain HTTP.
//
// Each call is admitted as the endpoint that it amounts to. It obeys the limits
// that the policy sets, and not the defaults of the REST routes.
package envd

import (
	"context"
	"encoding/base64"
	"math"
	"net/http"
	"strings"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/face/oversize"
)

const (
	envsPath    = "/envs"
	metricsPath = "/metrics"

	maxMessageBytes = 16 << 20
	// maxStartBytes is twice what Linux usually lets a program have. It is lower
	// because short arguments take many times their size once they are decoded.
	maxStartBytes = 4 << 20
)

var (
	processPrefix    = wire.EnvdPath("/" + envdv1connect.ProcessName + "/")
	filesystemPrefix = wire.EnvdPath("/" + envdv1connect.FilesystemName + "/")
)

// Config is what a Face needs.
type Config struct {
	Gate      *admission.Gate
	Processes *process.Engine
	// DefaultUser serves the calls that name none. Empty means the server's own.
	DefaultUser string
}

// Face is the http.Handler of the envd protocol.
type Face struct {
	Config
	process, filesystem func() http.Handler
	watchers            watchers
	load                cpuLoad
	changes             files.Changes
}

// New returns a Face.
func New(config Config) *Face {
	f := &Face{Config: config}
	f.process = sync.OnceValue(func() http.Handler {
		_, handler := envdv1connect.NewProcessHandler(processService{f}, connect.WithConditionalHandlerOptions(handlerOptions))
		return handler
	})
	f.filesystem = sync.OnceValue(func() http.Handler {
		_, handler := envdv1connect.NewFilesystemHandler(filesystemService{f}, connect.WithConditionalHandlerOptions(handlerOptions))
		return handler
	})
	return f
}

func handlerOptions(spec connect.Spec) []connect.HandlerOption {
	most := maxMessageBytes
	if spec.Procedure == envdv1connect.ProcessStartProcedure {
		most = maxStartBytes
	}
	return []connect.HandlerOption{
		connect.WithCodec(jsonCodec{"json"}), connect.WithCodec(jsonCodec{"json; charset=utf-8"}), oversize.Limit(most),
		connect.WithCompressMinBytes(math.MaxInt32), // Compressing would cost more than it saves.
	}
}

// Warm builds what the first command would otherwise wait for.
func (f *Face) Warm() {
	f.process()
	for _, message := range []proto.Message{
		&envdv1.StartRequest{}, &envdv1.ProcessConfig{}, &envdv1.StartResponse{}, &envdv1.ProcessEvent{},
		&envdv1.ProcessEvent_StartEvent{}, &envdv1.ProcessEvent_DataEvent{}, &envdv1.ProcessEvent_EndEvent{},
	} {
		proto.Size(message)
	}
	account.Own()
}

// Close ends the polling watchers.
func (f *Face) Close() { f.watchers.closeAll() }

// Handles reports whether the request is for this face.
func (f *Face) Handles(r *http.Request) bool {
	switch path := r.URL.Path; path {
	case wire.FilesPath:
		return r.Method != http.MethodDelete // That one is a REST route.
	case envsPath, metricsPath:
		return r.Method == http.MethodGet || r.Method == http.MethodOptions
	default:
		return strings.HasPrefix(path, processPrefix) || strings.HasPrefix(path, filesystemPrefix)
	}
}

// ServeHTTP implements [http.Handler].
func (f *Face) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if AllowOrigin(f.Gate, w, r) {
		return
	}
	var err error
	switch path, read := r.URL.Path, r.Method == http.MethodGet || r.Method == http.MethodHead; {
	case strings.HasPrefix(path, processPrefix):
		f.serveRPC(w, r, f.process(), envdv1.File_abx_envd_v1_process_proto.Services().ByName("Process"), contract.EndpointShell)
	case strings.HasPrefix(path, filesystemPrefix):
		f.serveRPC(w, r, f.filesystem(), envdv1.File_abx_envd_v1_filesystem_proto.Services().ByName("Filesystem"), contract.EndpointFilesStat)
	case path == wire.FilesPath && read:
		err = f.download(w, r)
	case path == wire.FilesPath && r.Method == http.MethodPost:
		err = f.upload(w, r)
	case path == envsPath && read:
		err = f.envs(w, r)
	case path == metricsPath && read:
		err = f.metrics(w, r)
	case path == HealthPath() && read: // Only on a port of this face's own.
		w.WriteHeader(http.StatusNoContent)
	default:
		err = contract.ErrRouteNotFound.Errorf("there is no route %s %s", r.Method, path)
	}
	if err != nil {
		writeError(w, err)
	}
}

// HealthPath is the route of the health check, which E2B's services share with ours.
func HealthPath() string {
	health, _ := contract.LookupEndpoint(contract.EndpointHealth)
	return health.Path
}

// AllowOrigin lets any web page call a server that demands a token, as E2B's
// browser clients need. It reports whether it has answered a preflight request.
func AllowOrigin(gate *admission.Gate, w http.ResponseWriter, r *http.Request) (answered bool) {
	if r.Header.Get("Origin") == "" {
		return false
	}
	if _, err := gate.Authenticate(nil); err == nil {
		return false
	}
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
	if r.Method != http.MethodOptions {
		return false
	}
	header.Set("Access-Control-Allow-Methods", "GET, HEAD, POST, DELETE")
	header.Set("Access-Control-Allow-Headers", "*, Authorization")
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
	return true
}

// serveRPC authenticates before the body is read. A refusal is audited as typical.
func (f *Face) serveRPC(w http.ResponseWriter, r *http.Request, handler http.Handler, service protoreflect.ServiceDescriptor, typical contract.EndpointID) {
	identity, err := f.authenticate(r, typical)
	_, method, _ := strings.Cut(r.URL.Path[1:], "/")
	if err == nil && service.Methods().ByName(protoreflect.Name(method)) == nil {
		err = contract.ErrNotSupported.Errorf("the server has no procedure %.200q", r.URL.Path)
	}
	if err != nil {
		_ = connect.NewErrorWriter().Write(w, r, wire.ToRPCError(err))
		return
	}
	// Many replies are empty in protobuf. Given "Content-Length: 0", Go's client lends the connection to the
	// next call before it delivers the reply, and cancelling the first call then breaks the second.
	// A reply in chunks keeps its connection until it has been read.
	if r.Header.Get("Content-Type") == "application/proto" {
		w.Header().Set("Transfer-Encoding", "chunked")
	}
	c := &caller{face: f, identity: identity, request: r, user: basicUser(r.Header), writer: corkWriter{ResponseWriter: w}}
	routed := r.WithContext(context.WithValue(r.Context(), callerKey{}, c))
	routed.Body = oversize.Guard(r, maxMessageBytes)
	routed.URL = new(*r.URL)
	routed.URL.Path = "/" + string(service.FullName()) + "/" + method
	handler.ServeHTTP(&c.writer, routed)
}

func (f *Face) authenticate(r *http.Request, id contract.EndpointID) (policy.Identity, error) {
	identity, err := f.Gate.Authenticate(r.Header)
	if err != nil {
		f.Gate.Refuse(id, r.Method, err)
	}
	return identity, err
}

func basicUser(header http.Header) string {
	for _, value := range header["Authorization"] {
		if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
			credentials, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
			user, _, _ := strings.Cut(string(credentials), ":")
			return user
		}
	}
	return ""
}

// corkWriter can hold back flushes, so that the last frames of a stream go out as one packet.
type corkWriter struct {
	http.ResponseWriter
	corked bool
}

func (w *corkWriter) Flush() {
	if !w.corked {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
	}
}

func (w *corkWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
