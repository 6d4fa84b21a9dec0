package agentsapi

import (
	"errors"
	"io"
	"net/http"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
	"github.com/agent-sandbox-go/abx/server/internal/formname"
)

const (
	environmentID = "environment_id"
	templateID    = "environment_template_id"
)

func (h *handlers) AgentsEnvironmentsCreate(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, in *api.EnvironmentParams) (*api.Environment, error) {
		return c.CreateEnvironment(r.Context(), in)
	})
}

func (h *handlers) AgentsEnvironmentsList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).Environments)
}

func (h *handlers) AgentsEnvironmentsGet(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, environmentID, (*agent.Caller).Environment)
}

func (h *handlers) AgentsEnvironmentFilesCreate(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, in *api.FileParams) (*api.EnvironmentFile, error) {
		return c.CreateFile(r.Context(), r.PathValue(environmentID), in)
	})
}

func (h *handlers) AgentsEnvironmentFilesList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, in *api.FileListParams) (*api.FileList, error) {
		return c.Files(r.Context(), r.PathValue(environmentID), in)
	})
}

func (h *handlers) AgentsCannotExecutorRegistration(_ http.ResponseWriter, r *http.Request) error {
	return refuse(r)
}

func (h *handlers) AgentsCannotExecutorChannel(_ http.ResponseWriter, r *http.Request) error {
	return refuse(r)
}

func (h *handlers) AgentsEnvironmentTemplatesCreate(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).CreateTemplate)
}

func (h *handlers) AgentsEnvironmentTemplatesList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).Templates)
}

func (h *handlers) AgentsEnvironmentTemplatesGet(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, templateID, (*agent.Caller).Template)
}

func (h *handlers) AgentsEnvironmentTemplatesUpdate(w http.ResponseWriter, r *http.Request) error {
	return serveUpdate(h, w, r, templateID, (*agent.Caller).UpdateTemplate)
}

func (h *handlers) AgentsEnvironmentTemplatesDelete(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, templateID, (*agent.Caller).DeleteTemplate)
}

// AgentsFilesCreate takes JSON, or the form that OpenAI's SDKs send.
func (h *handlers) AgentsFilesCreate(w http.ResponseWriter, r *http.Request) error {
	form, err := r.MultipartReader()
	if err != nil {
		return serve(h, w, r, (*agent.Caller).Upload)
	}
	c, err := h.caller(admission.From(r.Context()), r)
	if err != nil {
		return err
	}
	var in api.UploadParams
	for {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // A form that is cut short wraps it.
			return reply[api.Upload](w)(c.Upload(&in))
		}
		var data []byte
		if err == nil {
			data, err = io.ReadAll(io.LimitReader(part, int64(c.MaxFileBytes())+1))
		}
		if _, coded := errors.AsType[*contract.Error](err); coded {
			return err
		} else if err != nil {
			return contract.ErrInvalidArgument.Errorf("the body is not a whole multipart form")
		}
		switch part.FormName() {
		case "file":
			in.Filename, in.Data = formname.Decode(part.FileName()), data
		case "purpose":
			in.Purpose = string(data)
		default:
			return invalid(part.FormName(), "is not a field that this server knows")
		}
	}
}
