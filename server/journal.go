package server

import (
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/journal"
)

// recordVariable, among a sandbox's variables, turns the record of its commands and files off.
const recordVariable = "ABX_RECORD"

// keepJournal starts the journal of a launched server. With the record off, it stays empty.
func (s *Server) keepJournal(config *app.Config) error {
	s.journal = journal.New(s.launch.GetToken())
	switch value := s.launch.GetEnv()[recordVariable]; strings.ToLower(strings.TrimSpace(value)) {
	case "", "on":
		config.Journal = s.journal
	case "off":
	default:
		return contract.ErrInvalidArgument.Errorf("%s is %q", recordVariable, value).Suggest("Set it to on or off.")
	}
	return nil
}
