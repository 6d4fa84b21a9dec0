package policy

import "github.com/agent-sandbox-go/abx/contract"

const defaultPreset = "default"

func presetNames() []string { return sortedKeys(presets) }

var presets = map[string]func() body{
	defaultPreset: func() body { return body{} },
	"transfer-only": func() body {
		return body{Endpoints: append(switched(false, "*"), switched(true,
			contract.EndpointUpload, contract.EndpointDownload,
			contract.EndpointFilesUploadStream, contract.EndpointFilesDownloadStream)...)}
	},
	"locked": func() body {
		return body{Endpoints: append(switched(false, "*"), switched(true, contract.EndpointListCommands, contract.EndpointRunCommand)...)}
	},
	"read-only": func() body {
		return body{Groups: noPrograms(), Endpoints: switched(false,
			contract.EndpointUpload, contract.EndpointFilesUploadStream, contract.EndpointFilesMkdir,
			contract.EndpointFilesDelete, contract.EndpointFilesMove, contract.EndpointEnvSet)}
	},
	"hardened": func() body {
		deny := []string{"/proc", "/sys", "/dev", "**/.ssh", "**/.env", "**/.env.*", "**/*.pem", "**/id_rsa*", "**/id_ed25519*"}
		return body{
			Groups:   noPrograms(),
			Defaults: &patch{Audit: AuditDeny},
			Endpoints: append(switched(false, contract.EndpointEnvSet),
				selection{"files_*", &patch{Paths: &pathsPatch{Deny: deny, Symlinks: "within"}}},
				selection{string(contract.EndpointUpload), &patch{Paths: &pathsPatch{Deny: deny}}},
				selection{string(contract.EndpointDownload), &patch{Paths: &pathsPatch{Deny: deny}}}),
		}
	},
}

func noPrograms() map[contract.Group]bool {
	return map[contract.Group]bool{
		contract.GroupProcess: false, contract.GroupTerminal: false, contract.GroupDevTools: false, contract.GroupBrowser: false,
		contract.GroupAgents: false,
	}
}

func switched(on bool, selectors ...contract.EndpointID) selections {
	var all selections
	for _, selector := range selectors {
		all = append(all, selection{string(selector), &patch{Enabled: &on}})
	}
	return all
}
