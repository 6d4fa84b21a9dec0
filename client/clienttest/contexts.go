package clienttest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// codeContext has no state but its description, since its cells are scripted. Its machine's lock guards it.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"cwd"`

	isDefault bool
}

var languageAliases = map[string]string{
	"": "python", "python3": "python", "py": "python", "js": "javascript", "node": "javascript", "ts": "typescript", "sh": "bash", "shell": "bash",
}

func languageName(given string) string {
	given = strings.ToLower(strings.TrimSpace(given))
	return cmp.Or(languageAliases[given], given)
}

func (m *machine) addContext(language, dir string, isDefault bool) codeContext {
	m.contextsMade++
	made := codeContext{fmt.Sprint("context", m.contextsMade), languageName(language), m.absolute(dir), isDefault}
	m.contexts = append(m.contexts, made)
	return made
}

func (m *machine) findContext(id string) (int, error) {
	if at := slices.IndexFunc(m.contexts, func(c codeContext) bool { return c.ID == id }); at >= 0 {
		return at, nil
	}
	return 0, contract.ErrProcessNotFound.Errorf("Context %s not found", id).Suggest("List the code contexts, or create one.")
}

func (m *machine) ensureDefault(language string) {
	if !slices.ContainsFunc(m.contexts, func(c codeContext) bool { return c.isDefault && c.Language == languageName(language) }) {
		m.addContext(language, "", true)
	}
}

// enterContext checks the context that a cell names, or makes its language's default one.
func (m *machine) enterContext(cell *envdv1.ExecuteRequest) (err error) {
	m.update(func() {
		if cell.GetContextId() != "" {
			_, err = m.findContext(cell.GetContextId())
		} else {
			m.ensureDefault(cell.GetLanguage())
		}
	})
	return err
}

func (m *machine) routeContexts(mux *http.ServeMux) {
	mux.HandleFunc("POST "+wire.ContextsPath, func(w http.ResponseWriter, r *http.Request) {
		var request envdv1.CreateContextRequest
		body, _ := io.ReadAll(r.Body) // a cut request does not parse
		if err := cmp.Or(protojson.Unmarshal(body, &request), m.fake.record(OpCreateContext, languageName(request.GetLanguage()))); err != nil {
			refuseCode(w, err)
			return
		}
		var made codeContext
		m.update(func() { made = m.addContext(request.GetLanguage(), request.GetCwd(), false) })
		_ = json.NewEncoder(w).Encode(made)
	})
	mux.HandleFunc("GET "+wire.ContextsPath, func(w http.ResponseWriter, _ *http.Request) {
		var all []codeContext
		m.update(func() {
			// A real sandbox lists these two before their first use.
			m.ensureDefault("python")
			m.ensureDefault("javascript")
			all = slices.Clone(m.contexts)
		})
		_ = json.NewEncoder(w).Encode(all)
	})
	change := func(op Op) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			err := m.fake.record(op, r.PathValue("id"))
			m.update(func() {
				at, missing := m.findContext(r.PathValue("id"))
				if err = cmp.Or(err, missing); err == nil && op == OpRemoveContext {
					m.contexts = slices.Delete(m.contexts, at, at+1)
				}
			})
			if err != nil {
				refuseCode(w, err)
			}
		}
	}
	mux.Handle("POST "+wire.ContextsPath+"/{id}"+wire.RestartSuffix, change(OpRestartContext))
	mux.Handle("DELETE "+wire.ContextsPath+"/{id}", change(OpRemoveContext))
}

// refuseCode answers a call to the interpreter with an error.
func refuseCode(w http.ResponseWriter, err error) {
	coded := contract.AsError(err)
	w.Header().Set(wire.ErrorKindHeader, string(coded.Kind))
	w.Header().Set(wire.ErrorSuggestionHeader, coded.Suggestion)
	http.Error(w, coded.Message, http.StatusInternalServerError)
}
