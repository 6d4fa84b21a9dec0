package server

import (
	"bufio"
	"maps"
	"os"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/app"
)

// acceptRenewals serves a virtual machine that is copied with its memory. Each copy's server is
// this same running one, and is told here what the new sandbox's token and variables are.
func (s *Server) acceptRenewals(assembled *app.App, renewed func(token string)) {
	link := os.NewFile(uintptr(s.launch.GetRenewalFd()), "renewal")
	defer link.Close()
	reader, before := bufio.NewReader(link), s.launch.GetEnv()
	for {
		next := &controlv1.Launch{}
		if (protodelim.UnmarshalOptions{MaxSize: 2 * control.MaxBytes}).UnmarshalFrom(reader, next) != nil {
			return
		}
		assembled.Gate.Policy().ReplaceOwnerToken(next.GetToken())
		s.journal.Reset()
		s.journal.Hide(next.GetToken())
		renewed(next.GetToken())
		s.replaceEnv(assembled, before, next.GetEnv())
		before = next.GetEnv()
		if _, err := link.Write([]byte{1}); err != nil {
			return
		}
	}
}

// replaceEnv changes only what differs between two descriptions, so a fork keeps the variables
// that its source has set since it started.
func (s *Server) replaceEnv(assembled *app.App, before, after map[string]string) {
	changed := maps.Clone(after)
	maps.DeleteFunc(changed, func(name, value string) bool {
		old, had := before[name]
		return had && old == value || assembled.Gate.IsSecret(name)
	})
	if _, ok := changed["PATH"]; ok {
		furnished := app.Config{ExtraEnv: changed}
		s.furnishImage(&furnished)
		changed = furnished.ExtraEnv
	}
	var gone []string
	for name := range before {
		if _, stays := after[name]; !stays {
			gone = append(gone, name)
		}
	}
	assembled.Processes.Env().Unset(gone...)
	assembled.Processes.Env().Set(changed)
	s.grantRealSudo(assembled)
}
