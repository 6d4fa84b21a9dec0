package server_test

import (
	"context"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server"
)

type paging struct {
	Count int8 `json:"count" default:"3" description:"How many"`
}

type everyType struct {
	Text string `json:"text"`
	paging
	Big    uint64   `json:"big,omitempty"`
	Ratio  *float64 `json:"ratio"`
	Loud   bool     `json:"loud" default:"yes"`
	Tags   []string `json:"tags" default:"[\"a\"]"`
	Unused chan int `json:"-"`
}

func echo[T any](_ context.Context, in T) (T, error) { return in, nil }

func TestCommands(t *testing.T) {
	open := start(t, `{"auth": {"tokens": [`+token("admin", "*")+`,`+token("user", "commands:*")+`]}}`, func(srv *server.Server) {
		server.Command(srv, "echo", "Return the arguments", echo[everyType])
		server.Command(srv, "déjà vu", "", func(context.Context, struct{}) (any, error) { return nil, nil }, server.Hidden())
		server.Command(srv, "fail", "", func(_ context.Context, in struct{ How string }) (any, error) {
			if in.How == "panic" {
				panic("boom")
			}
			return nil, map[string]error{"missing": fs.ErrNotExist, "input": fmt.Errorf("odd: %w", contract.ErrInvalidArgument)}[in.How]
		}, server.Scopes("ops:fail"))
	})
	admin, user := open.with("X-Access-Token", "admin"), open.with("X-Access-Token", "user")
	admin.want("GET /commands", "", 200, `{"commands":[{"name":"echo"},{"name":"fail"}]}`)
	user.want("GET /commands", "", 200, `{"commands":[{"name":"echo","description":"Return the arguments","args":[
		{"name":"text","type":"string","required":true,"default":null,"description":""},
		{"name":"count","type":"integer","required":false,"default":"3","description":"How many"},
		{"name":"big","required":false},{"type":"float","required":false},{"type":"boolean","default":"True"},
		{"type":"string_array","default":"[\"a\"]"}]}]}`)

	for body, want := range map[string]string{
		`{"text":""}`: `{"text":"","count":3,"ratio":null,"loud":true,"tags":["a"]}`,
		`{"text":7,"count":" 42 ","ratio":"1e3","loud":"NO","tags":[]}`: `{"text":"7","count":42,"ratio":1000,"loud":false,"tags":[]}`,
		`{"text":null,"count":-2.9,"ratio":true,"loud":0}`:              `{"text":"None","count":-2,"ratio":1,"loud":false}`,
		`{"text":[true,1e2,{"b":"it's","a":null}],"ratio":null}`:        `{"text":"[True, 100.0, {'b': \"it's\", 'a': None}]","ratio":null}`,
	} {
		user.want("POST /commands/echo", body, 200, `{"result":`+want+`}`)
	}
	if got := user.text("POST /commands/echo", `{"text":"","big":18446744073709551615}`); !strings.Contains(got, `"big":18446744073709551615`) {
		t.Errorf("a large integer became %s", got)
	}
	for _, member := range []string{`"count":"4.2"`, `"count":128`, `"count":1e999`, `"big":-1`, `"ratio":"nan"`, `"loud":2`, `"tags":"[]"`, `"tags":[1]`} {
		user.want("POST /commands/echo", `{"text":"",`+member+`}`, 400, `{"type":"TypeError"}`)
	}
	user.want("POST /commands/echo", `{}`, 400, `{"type":"ValueError"}`)
	user.want("POST /commands/echo", `{"text":"","name":"x"}`, 400, `{"type":"ValueError"}`)
	user.want("POST /commands/nope", ``, 404, `{"type":"ValueError","error":"there is no command \"nope\"; the commands are [\"echo\"]"}`)
	user.want("POST /commands/fail", ``, 403, `{"code":"missing_scope","scope":"ops:fail"}`)
	admin.want("POST /commands/fail", `{"How":"panic"}`, 500, `{"kind":"command_failed"}`)
	admin.want("POST /commands/fail", `{"How":"missing"}`, 500, `{"kind":"command_failed"}`)
	admin.want("POST /commands/fail", `{"How":"input"}`, 400, `{"type":"ValueError"}`)
	user.want("POST /commands/d%C3%A9j%C3%A0%20vu", ``, 200, `{"result":null}`)
}

func TestBadRegistrationsPanic(t *testing.T) {
	srv, err := server.New(server.Options{})
	check(t, err)
	server.Command(srv, "taken", "", echo[struct{}])
	type badDefault struct {
		N uint8 `default:"300"`
	}
	for want, register := range map[string]func(){
		"registered twice": func() { server.Command(srv, "taken", "", echo[struct{}]) },
		"one segment":      func() { server.Command(srv, "a/b", "", echo[struct{}]) },
		"must be a struct": func() { server.Command(srv, "x", "", echo[string]) },
		"field M":          func() { server.Command(srv, "x", "", echo[struct{ M map[string]int }]) },
		`default "300"`:    func() { server.Command(srv, "x", "", echo[badDefault]) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %q, want a panic about %q", got, want)
				}
			}()
			register()
		}()
	}
}
