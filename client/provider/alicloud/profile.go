package alicloud

import (
	"github.com/agent-sandbox-go/abx/client/internal/templatespec"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
)

// profile is what the cloud expects of a template's image.
func profile(settings provider.Settings) template.Profile {
	return template.Profile{
		Base: templatespec.FillBase("fc-e2b-registry.<region>.cr.aliyuncs.com/runtime/base:<tag>", settings),
		User: "user", Workdir: "/home/user/app", Platform: "linux/amd64", StartsByCommand: true,
		ReservedPorts: []int{5000, provider.EnvdPort, provider.InterpreterPort},
	}
}
