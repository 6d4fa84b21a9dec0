package conformance

var groups = []string{"core", "commands", "file_ops", "process", "terminal", "system", "dev_tools", "browser", "agents"}

// route is an endpoint as the contract spells it.
type route struct{ group, method, path, scopes string }

var routes = map[string]route{
	"health":             {"core", "GET", "/health", ""},
	"capabilities":       {"core", "GET", "/capabilities", "core:read"},
	"capabilities_check": {"core", "POST", "/capabilities/check", "core:read"},

	"list_commands": {"commands", "GET", "/commands", "commands:list"},
	"run_command":   {"commands", "POST", "/commands/{name}", "commands:run"},

	"upload":                {"file_ops", "POST", "/upload", "files:write"},
	"download":              {"file_ops", "GET", "/download", "files:read"},
	"files_list":            {"file_ops", "GET", "/files/list", "files:read"},
	"files_stat":            {"file_ops", "GET", "/files/stat", "files:read"},
	"files_mkdir":           {"file_ops", "POST", "/files/mkdir", "files:write"},
	"files_delete":          {"file_ops", "DELETE", "/files", "files:delete"},
	"files_move":            {"file_ops", "POST", "/files/move", "files:delete files:write"},
	"files_search":          {"file_ops", "POST", "/files/search", "files:read"},
	"files_upload_stream":   {"file_ops", "POST", "/files/upload-stream", "files:write"},
	"files_download_stream": {"file_ops", "GET", "/files/download-stream", "files:read"},
	"files_archive":         {"file_ops", "POST", "/files/archive", "files:read"},
	"files_watch":           {"file_ops", "GET", "/files/watch", "files:read"},

	"shell":          {"process", "POST", "/shell", "process:run"},
	"shell_stream":   {"process", "POST", "/shell/stream", "process:run"},
	"process_start":  {"process", "POST", "/process/start", "process:run"},
	"process_list":   {"process", "GET", "/process/list", "process:read"},
	"process_detail": {"process", "GET", "/process/{pid}", "process:read"},
	"process_signal": {"process", "POST", "/process/{pid}/signal", "process:manage"},
	"process_stdin":  {"process", "POST", "/process/{pid}/stdin", "process:manage"},
	"process_output": {"process", "GET", "/process/{pid}/output", "process:read"},

	"pty_create_session": {"terminal", "POST", "/pty/sessions", "terminal:use"},
	"pty_list_sessions":  {"terminal", "GET", "/pty/sessions", "terminal:use"},
	"pty_detail":         {"terminal", "GET", "/pty/sessions/{id}", "terminal:use"},
	"pty_resize":         {"terminal", "POST", "/pty/sessions/{id}/resize", "terminal:use"},
	"pty_delete_session": {"terminal", "DELETE", "/pty/sessions/{id}", "terminal:use"},
	"pty_connect":        {"terminal", "WS", "/pty", "terminal:use"},

	"system_info":    {"system", "GET", "/system/info", "system:read"},
	"env_get":        {"system", "GET", "/env", "system:read"},
	"env_set":        {"system", "POST", "/env", "system:write"},
	"ports":          {"system", "GET", "/ports", "system:read"},
	"packages":       {"system", "GET", "/packages", "system:read"},
	"system_metrics": {"system", "GET", "/system/metrics", "system:read"},

	"code_run":   {"dev_tools", "POST", "/code/run", "devtools:run"},
	"git_status": {"dev_tools", "GET", "/git/status", "devtools:read"},
	"git_diff":   {"dev_tools", "GET", "/git/diff", "devtools:read"},

	"browser_navigate":   {"browser", "POST", "/browser/navigate", "browser:use"},
	"browser_screenshot": {"browser", "POST", "/browser/screenshot", "browser:use"},
	"browser_content":    {"browser", "GET", "/browser/content", "browser:use"},
	"browser_click":      {"browser", "POST", "/browser/click", "browser:use"},
	"browser_type":       {"browser", "POST", "/browser/type", "browser:use"},
	"browser_evaluate":   {"browser", "POST", "/browser/evaluate", "browser:evaluate"},
	"browser_pdf":        {"browser", "POST", "/browser/pdf", "browser:use"},
	"browser_console":    {"browser", "GET", "/browser/console", "browser:use"},
}
