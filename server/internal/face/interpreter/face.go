// Package interpreter serves the code engine on the protocol of E2B's code
// interpreter. Every route is admitted as code_run.
package interpreter

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
	"github.com/agent-sandbox-go/abx/server/internal/face/envd"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const maxRequestBytes = 64 << 20

// Config is what a Face needs.
type Config struct {
	Gate *admission.Gate
	Code *code.Engine
	// DefaultUser runs the cells. Empty means the server's own user.
	DefaultUser string
	// Keepalive is the silence after which a cell's stream says that it is alive. Zero means 5 s.
	Keepalive time.Duration
}

// Face is the http.Handler of the interpreter protocol.
type Face struct {
	Config
	defaults sync.Once
	routes   func() *http.ServeMux
}

// New returns a Face.
func New(config Config) *Face {
	if config.Keepalive == 0 {
		config.Keepalive = 5 * time.Second
	}
	f := &Face{Config: config}
	f.routes = sync.OnceValue(func() *http.ServeMux {
		mux := http.NewServeMux()
		mux.Handle("POST "+wire.ExecutePath, f.admitted(f.execute))
		mux.Handle("POST "+wire.ContextsPath, f.admitted(f.create))
		mux.Handle("GET "+wire.ContextsPath, f.admitted(f.list))
		mux.Handle("POST "+wire.ContextsPath+"/{id}"+wire.RestartSuffix, f.admitted(f.restart))
		mux.Handle("DELETE "+wire.ContextsPath+"/{id}", f.admitted(f.remove))
		// This is reached only on a port of this face's own.
		mux.HandleFunc("GET "+envd.HealthPath(), func(w http.ResponseWriter, _ *http.Request) { _ = reply(w, "OK") })
		return mux
	})
	return f
}

// Handles reports whether the request is for this face.
func (f *Face) Handles(r *http.Request) bool {
	path := r.URL.Path
	return path == wire.ExecutePath || path == wire.ContextsPath || strings.HasPrefix(path, wire.ContextsPath+"/")
}

// ServeHTTP implements [http.Handler].
func (f *Face) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !envd.AllowOrigin(f.Gate, w, r) {
		f.routes().ServeHTTP(w, r)
	}
}

func (f *Face) admitted(handle func(http.ResponseWriter, *http.Request, *admission.Call) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		credentials := r.Header
		// On the context routes E2B's clients send only the token that is meant for a gateway.
		if token := r.Header.Get("E2b-Traffic-Access-Token"); token != "" && r.Header.Get("X-Access-Token") == "" {
			credentials = r.Header.Clone()
			credentials.Set("X-Access-Token", token)
		}
		call, err := f.Gate.Enter(credentials, contract.EndpointCodeRun, r.Method)
		if err == nil {
			defer func() { call.Finish(err) }()
			err = handle(w, r, call)
		}
		if coded := contract.AsError(err); coded != nil {
			w.Header().Set(wire.ErrorKindHeader, string(coded.Kind))
			w.Header().Set(wire.ErrorSuggestionHeader, coded.Suggestion)
			if coded.RetryAfter > 0 {
				w.Header().Set("Retry-After", strconv.Itoa(int(coded.RetryAfter/time.Second)))
			}
			http.Error(w, coded.Message, envd.Status(coded))
		}
	}
}

func decode(w http.ResponseWriter, r *http.Request, call *admission.Call, into proto.Message) error {
	most := call.PolicyLimitUpTo(limits.MaxRequestBytes, maxRequestBytes)
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, most))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return admission.RequestTooLarge(most)
	}
	if err == nil && len(body) > 0 {
		err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, into)
	}
	if err != nil {
		return contract.ErrInvalidArgument.Errorf("the request is malformed: %w", err)
	}
	return nil
}

// spec admits a context in this language and directory.
func (f *Face) spec(call *admission.Call, languageName, cwd string) (spec code.Spec, err error) {
	if spec.Account, err = account.Lookup(f.DefaultUser); err != nil {
		return spec, err
	}
	if spec.Language, err = f.Code.Language(languageName, spec.Account); err != nil {
		return spec, err
	}
	if err := allowLanguage(call, spec.Language); err != nil {
		return spec, err
	}
	spec.Dir = f.Gate.Workdir()
	if cwd != "" {
		spec.Dir, err = call.Path(admission.Exec, cwd)
	}
	return spec, err
}

func allowLanguage(call *admission.Call, language code.Language) error {
	return call.Language(language.Name, language.PolicyName)
}

func (f *Face) find(call *admission.Call, id string) (*code.Context, error) {
	c, err := f.Code.Get(id)
	if err != nil {
		return nil, err
	}
	return c, allowLanguage(call, c.Spec().Language)
}

func describe(c *code.Context) json.RawMessage {
	spec := c.Spec()
	body, _ := protojson.Marshal(&envdv1.CodeContext{Id: c.ID(), Language: spec.Language.Name, Cwd: strings.ToValidUTF8(spec.Dir, "\uFFFD")})
	return body
}

func reply(w http.ResponseWriter, body any) error {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // The caller has gone, if this fails.
	return nil
}

func (f *Face) create(w http.ResponseWriter, r *http.Request, call *admission.Call) error {
	var req envdv1.CreateContextRequest
	if err := decode(w, r, call, &req); err != nil {
		return err
	}
	spec, err := f.spec(call, req.GetLanguage(), req.GetCwd())
	if err != nil {
		return err
	}
	f.addDefaults(call)
	c, err := f.Code.Create(r.Context(), spec)
	if err != nil {
		return err
	}
	return reply(w, describe(c))
}

// addDefaults makes the two contexts that E2B's clients expect from the start, and so before any other.
func (f *Face) addDefaults(call *admission.Call) {
	f.defaults.Do(func() {
		for _, language := range []string{"python", "javascript"} {
			if spec, err := f.spec(call, language, ""); err == nil {
				f.Code.Default(spec)
			}
		}
	})
}

func (f *Face) list(w http.ResponseWriter, _ *http.Request, call *admission.Call) error {
	f.addDefaults(call)
	contexts := []json.RawMessage{}
	for _, c := range f.Code.List() {
		contexts = append(contexts, describe(c))
	}
	return reply(w, contexts)
}

func (f *Face) restart(w http.ResponseWriter, r *http.Request, call *admission.Call) error {
	c, err := f.find(call, r.PathValue("id"))
	if err == nil {
		err = c.Restart(r.Context())
	}
	if err != nil {
		return err
	}
	return reply(w, describe(c))
}

func (f *Face) remove(w http.ResponseWriter, r *http.Request, call *admission.Call) error {
	c, err := f.find(call, r.PathValue("id"))
	if err != nil {
		return err
	}
	c.Remove()
	return reply(w, nil)
}
