package server_test

import (
	"os"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

// chatter leaves a process behind that never stops writing.
const chatter = `(while :; do echo x; sleep 0.01; done) &`

func TestEveryResultSaysThatAWriterWasStillGoing(t *testing.T) {
	t.Parallel()
	for name, result := range map[string]func(*site) string{
		"shell":        func(s *site) string { return s.text("POST /shell", script(chatter)) },
		"shell_stream": func(s *site) string { return s.text("POST /shell/stream", script(chatter)) },
		"code_run":     func(s *site) string { return s.text("POST /code/run", `{"language":"bash","code":`+quote(chatter)+`}`) },
		"Connect": func(s *site) string {
			return s.with("Content-Type", "application/json").text("POST /abx.v1.ProcessService/Shell", script(chatter))
		},
		"process_output": func(s *site) (reply string) {
			pid := digits(s.want("POST /process/start", script(chatter, `"capture_output":true`), 200, `{}`)["pid"])
			testbed.Eventually(s.t, "it exits", func() bool {
				reply = s.text("GET /process/"+pid+"/output?since=1000000&wait=30", "")
				return strings.Contains(reply, "exited")
			})
			return reply
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A loaded machine can keep the writer silent for long enough to end the output early.
			testbed.Eventually(t, "the result says so", func() bool {
				s := start(t, `{"groups": ["dev_tools"]}`)
				defer s.stop()
				reply := strings.NewReplacer("_", "", " ", "").Replace(strings.ToLower(result(s)))
				return strings.Contains(reply, `"stillwriting":true`)
			})
		})
	}
}

func TestCommandsRunAfterTheWorkDirectoryIsRemoved(t *testing.T) {
	s := start(t, "")
	check(t, os.RemoveAll(s.dir))
	s.want("POST /shell", `{"command":"pwd"}`, 200, `{"stdout":"$DIR\n","exit_code":0}`)
	s.want("POST /shell", `{"command":"pwd","cwd":"$DIR/missing"}`, 400, `{}`)
}
