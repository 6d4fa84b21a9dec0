package epp

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
)

func FuzzOutput(f *testing.F) {
	f.Add(`{"id":1,"result":{}}` + "\n" + `{"id":1,"error":{"code":1}}`)
	f.Add("\ufeff" + `{"method":"exec.output","params":{"process_id":"a","data_b64":"AA=="}}` + "\r\nsecret")
	f.Fuzz(func(t *testing.T, output string) {
		p := &process{
			config: &Config{Secrets: []string{"secret"}}, cmd: &exec.Cmd{}, opening: 1,
			waiting: map[int64]chan message{1: make(chan message, 1)}, streams: map[ProcessID]*Stream{},
		}
		if err := p.read(strings.NewReader(output)); !errors.Is(err, contract.ErrProvider) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	})
}

func TestUnreadOutputIsBoundedAndItsLossIsStated(t *testing.T) {
	p := &process{config: &Config{}, failed: context.Background(), streams: map[ProcessID]*Stream{}}
	s := p.stream("1")
	for range 3 {
		if _, err := p.notify(message{Method: "exec.output", Params: []byte(`{"process_id":1}`)}, maxUnreadBytes/2); err != nil {
			t.Fatal(err)
		}
	}
	for _, want := range []error{nil, nil, contract.ErrPayloadTooLarge} {
		if _, err := s.Next(t.Context()); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
