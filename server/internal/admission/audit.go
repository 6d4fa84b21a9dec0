package admission

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

const (
	maxAuditPaths      = 8
	maxAuditPathLength = 512
)

type auditLog struct {
	mu  sync.Mutex
	out io.Writer
}

// auditLine never holds a message, since one could quote a request's body.
type auditLine struct {
	Time     float64             `json:"ts"`
	Identity *string             `json:"identity"`
	Endpoint contract.EndpointID `json:"endpoint"`
	Method   string              `json:"method"`
	Decision string              `json:"decision"`
	Status   int                 `json:"status"`
	Code     *string             `json:"code"`
	Paths    []string            `json:"paths"`
}

func (l *auditLog) write(mode policy.Audit, call *Call, err error) {
	if l.out == nil || mode == policy.AuditOff || mode == policy.AuditDeny && err == nil {
		return
	}
	line := auditLine{
		Time: float64(time.Now().UnixMilli()) / 1000, Endpoint: call.Endpoint.ID, Method: call.method,
		Decision: "allow", Status: http.StatusOK,
	}
	if call.Identity.ID != "" {
		line.Identity = &call.Identity.ID
	}
	if coded := contract.AsError(err); coded != nil {
		line.Decision, line.Status = "deny", cmp.Or(coded.Status, http.StatusInternalServerError)
		line.Code = new(cmp.Or(coded.WireCode, "error"))
	}
	call.mu.Lock()
	line.Paths = append([]string{}, call.paths...)
	call.mu.Unlock()

	l.mu.Lock()
	defer l.mu.Unlock()
	_ = json.NewEncoder(l.out).Encode(line) // a log that cannot be written must not fail the call
}

func (c *Call) notePath(path string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.paths) < maxAuditPaths {
		c.paths = append(c.paths, strings.ToValidUTF8(path[:min(len(path), maxAuditPathLength)], ""))
	}
}
