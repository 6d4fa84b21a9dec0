package wire_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

func TestReplies(t *testing.T) {
	for _, c := range []struct {
		reply proto.Message
		want  string
	}{
		{&abxv1.UploadResponse{Path: "/a", Bytes: 1<<53 + 1}, `{"path":"/a","bytes":9007199254740993}`},
		{&abxv1.FilesListResponse{}, `{"entries":[]}`},
		{&abxv1.EnvGetResponse{}, `{"variables":{}}`},
		{&abxv1.EnvGetResponse{Variables: map[string]string{"b": "\u2028", "a": "\"\\\n\x00"}}, `{"variables":{"a":"\"\\\n\u0000","b":"\u2028"}}`},
		{&abxv1.CapabilitiesCheckResponse{Allowed: true}, `{"endpoint":"","allowed":true,"code":null,"reason":null}`},
		{&abxv1.ShellResponse{Stdout: []byte("é\xff")}, `{"stdout":"é\ufffd","stdout_base64":"w6n/","stderr":"","exit_code":0}`},
		{&abxv1.RunCommandResponse{ResultJson: "null"}, `{"result":null}`},
		{&abxv1.RunCommandResponse{ResultJson: "[12345678901234567890]"}, `{"result":[12345678901234567890]}`},
		{&abxv1.PtyDetailResponse{Session: &abxv1.PtySession{Id: "x", CreatedAt: 1.5e9}}, `{"id":"x","pid":0,"created_at":1500000000,"cols":0,"rows":0,"alive":false}`},
	} {
		got := wire.AppendReply(nil, c.reply)
		if string(got) != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
		back := c.reply.ProtoReflect().New().Interface()
		if err := wire.UnmarshalReply(got, back); err != nil || !proto.Equal(back, c.reply) {
			t.Errorf("%s came back as %v, %v", got, back, err)
		}
	}
}

func TestLenientRequests(t *testing.T) {
	for body, want := range map[string]proto.Message{
		"":                                       &abxv1.ShellRequest{},
		"\ufeff{\"command\":\"x\",\"y\":[]}\r\n": &abxv1.ShellRequest{Command: "x"},
		`{"timeout":" 1.5 ","cwd":null}`:         &abxv1.ShellRequest{Timeout: new(1.5)},
		`{"timeout":"soon"}`:                     &abxv1.ShellRequest{},
		`{"timeout":"NaN"}`:                      &abxv1.ShellRequest{},
		`{"stdin":"false","capture_output":[ ]}`: &abxv1.ProcessStartRequest{Stdin: true},
		`{"stdin":0.0,"capture_output":2}`:       &abxv1.ProcessStartRequest{CaptureOutput: true},
		`{"max_depth":2.9,"max_results":1e30}`:   &abxv1.FilesSearchRequest{MaxDepth: new(int32(2)), MaxResults: new(int32(1<<31 - 1))},
		`{"data":"a","data_base64":"/w=="}`:      &abxv1.ProcessStdinRequest{Data: []byte{0xff}},
		`{"name":"n"}`:                           &abxv1.RunCommandRequest{ArgumentsJson: `{"name":"n"}`},
	} {
		got := want.ProtoReflect().New().Interface()
		if err := wire.UnmarshalRequest([]byte(body), got); err != nil || !proto.Equal(got, want) {
			t.Errorf("%q gave %v, %v", body, got, err)
		}
	}
}

func TestBadRequests(t *testing.T) {
	for body, into := range map[string]proto.Message{
		`{`: &abxv1.ShellRequest{}, `null`: &abxv1.ShellRequest{}, `[]`: &abxv1.ShellRequest{},
		`{"command":7}`: &abxv1.ShellRequest{}, `{"env":{"A":1}}`: &abxv1.ShellRequest{}, "{\"cwd\":\"\xff\"}": &abxv1.ShellRequest{},
		`{"paths":"a"}`: &abxv1.FilesArchiveRequest{}, `{"max_depth":"x"}`: &abxv1.FilesSearchRequest{},
		`{"data_base64":"YQ"}`: &abxv1.ProcessStdinRequest{}, `{"data_base64":"YQ\n=="}`: &abxv1.ProcessStdinRequest{},
	} {
		if err := wire.UnmarshalRequest([]byte(body), into); !errors.Is(err, contract.ErrInvalidArgument) {
			t.Errorf("%q gave %v", body, err)
		}
	}
	if err := wire.UnmarshalRequest([]byte(`{"vars":{"A":1}}`), &abxv1.EnvSetRequest{}); !errors.Is(err, contract.ErrEnvInvalid) {
		t.Errorf("a number as a variable gave %v", err)
	}
	if wire.Validate(&abxv1.BrowserTypeRequest{Selector: "a"}) == nil || wire.Validate(&abxv1.BrowserTypeRequest{Selector: "a", Text: new("")}) != nil {
		t.Error("text must be present, and may be empty")
	}
}

func TestQuery(t *testing.T) {
	query, err := wire.ParseQuery("path=a+b%2Fc;d%zz%&recursive=YES&max_entries=many&path=&on")
	got := &abxv1.FilesListRequest{}
	if err != nil {
		t.Fatal(err)
	}
	if err := wire.SetParameters(query, got); err != nil || !proto.Equal(got, &abxv1.FilesListRequest{Path: "a b/c;d%zz%", Recursive: true}) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := wire.ParseQuery("a=1&%61=1"); !errors.Is(err, contract.ErrDuplicateParameter) {
		t.Errorf("a repeated key gave %v", err)
	}
	if wire.SetParameters(map[string]string{"pid": "1.5"}, &abxv1.ProcessDetailRequest{}) == nil {
		t.Error("1.5 passed as a pid")
	}
}

func readUpload(body io.Reader) (*abxv1.UploadRequest, []byte, error) {
	request := &abxv1.UploadRequest{}
	content, err := wire.ReadRequestContent(body, request)
	if err != nil {
		return nil, nil, err
	}
	data, err := io.ReadAll(content)
	return request, data, err
}

func TestContent(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	escape := strings.NewReplacer("/", `\/`, "+", `\u002B`, "=", `\u003d`)
	for _, size := range []int{0, 1, 2, 3, 49151, 200_000} {
		data := make([]byte, size)
		_, _ = random.Read(data)
		encoded := base64.StdEncoding.EncodeToString(data)
		head, tail := wire.RequestEnvelope(&abxv1.UploadRequest{Path: "p"})
		for _, body := range []string{
			string(head) + encoded + string(tail),
			"\ufeff{ \"x\": {\"content_base64\": \"\\\"\"},\r\n \"content_base64\" : \"" + escape.Replace(encoded) + "\" , \"path\": \"p\" }\n",
		} {
			for _, source := range []io.Reader{strings.NewReader(body), iotest.OneByteReader(strings.NewReader(body))} {
				if request, got, err := readUpload(source); err != nil || request.GetPath() != "p" || !bytes.Equal(got, data) {
					t.Fatalf("%d bytes came back as %d at %q, %v", size, len(got), request.GetPath(), err)
				}
			}
		}
	}
}

var badUploads = []string{
	``, `{}`, `[]`, `{"content_base64":null}`, `{"content_base64":"YQ`, `{"content_base64":"YQ=="`, `{"content_base64":"YQ"}`,
	`{"content_base64":"YQ==YQ=="}`, `{"content_base64":"YW\nFh"}`, `{"content_base64":"YQ=="}x`, `{"content_base64":"YQ==",}`,
	`{"path":"a","content_base64":"","path":"b"}`, `{"content_base64":"","content_base64":"YQ=="}`, `["content_base64":""]`,
}

func TestBadContent(t *testing.T) {
	for _, body := range badUploads {
		if _, _, err := readUpload(iotest.OneByteReader(strings.NewReader(body))); !errors.Is(err, contract.ErrInvalidArgument) {
			t.Errorf("%q gave %v", body, err)
		}
	}
}

func TestErrorsSurviveTheWire(t *testing.T) {
	for kind := range contract.ErrorKinds() {
		sent := kind.Errorf("cause")
		sent.RetryAfter = 3 * time.Second
		status, body := wire.MarshalError(contract.EndpointShell, sent)
		if got := wire.UnmarshalError(contract.EndpointShell, status, body); got.Kind != kind || got.RetryAfter != sent.RetryAfter {
			t.Errorf("%s came back as %s from %s", string(kind), string(got.Kind), body)
		}
	}
}

func TestErrorsOfOtherServers(t *testing.T) {
	for _, c := range []struct {
		id      contract.EndpointID
		status  int
		body    string
		kind    contract.ErrorKind
		message string
	}{
		{"download", 404, `{"error":"gone","type":"FileNotFoundError"}`, contract.ErrFileNotFound, "gone"},
		{"shell", 404, `{"error":"off","type":"ValueError","code":"endpoint_disabled"}`, contract.ErrEndpointDisabled, "off"},
		{"shell", 404, `{"error":"no","type":"ValueError"}`, contract.ErrRouteNotFound, "no"},
		{"shell", 500, `{"error":"late","type":"TimeoutError"}`, contract.ErrTimeout, "late"},
		{"run_command", 404, `{"error":"no","type":"ValueError"}`, contract.ErrCommandNotFound, "no"},
		{"run_command", 500, `{"error":"x","type":"KeyError"}`, contract.ErrCommandFailed, "x"},
		{"shell", 502, "Bad gateway\n", contract.ErrServer, "Bad gateway"},
		{"shell", 401, `{}`, contract.ErrUnauthorized, "the server replied 401 Unauthorized"},
	} {
		got := wire.UnmarshalError(c.id, c.status, []byte(c.body))
		if got.Kind != c.kind || got.Message != c.message || got.Endpoint != c.id || got.Status != c.status {
			t.Errorf("%d %s gave %#v", c.status, c.body, got)
		}
	}
}

// Whatever is accepted must be written as valid JSON that reads back the same.
func FuzzREST(f *testing.F) {
	f.Add([]byte(`{"command":"a\ud800","env":{"A":"b"},"timeout":"1e3","data_base64":"/w==","paths":["x"],"signal":2.5}`))
	f.Add([]byte(`{"commands":[{"name":"a","args":[{"default":null}]}],"endpoints":{"a":{"limits":{"b":1}}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, m := range []proto.Message{
			&abxv1.ShellRequest{}, &abxv1.ProcessStdinRequest{}, &abxv1.FilesArchiveRequest{}, &abxv1.PtyConnectRequest{},
			&abxv1.RunCommandRequest{}, &abxv1.ListCommandsResponse{}, &abxv1.CapabilitiesResponse{},
		} {
			_ = wire.UnmarshalReply(body, proto.Clone(m))
			if query, err := wire.ParseQuery(string(body)); err == nil {
				_ = wire.SetParameters(query, proto.Clone(m))
			}
			back := proto.Clone(m)
			if wire.UnmarshalRequest(body, m) != nil {
				continue
			}
			once := wire.AppendRequest(nil, m)
			if err := wire.UnmarshalRequest(once, back); err != nil || !bytes.Equal(wire.AppendRequest(nil, back), once) || !json.Valid(wire.AppendReply(nil, m)) {
				t.Fatalf("%q became %q, then %v, %v", body, once, back, err)
			}
		}
	})
}

// Whatever the streaming reader accepts, encoding/json must read the same way.
func FuzzContent(f *testing.F) {
	f.Add([]byte(`{"path":"a","content_base64":"YW\/h\u002bQ==","x":[1]}`))
	for _, body := range badUploads {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		request, data, err := readUpload(iotest.HalfReader(bytes.NewReader(body)))
		if err != nil {
			return
		}
		whole := &abxv1.UploadRequest{}
		if err := wire.UnmarshalRequest(body, whole); err != nil || whole.GetPath() != request.GetPath() || !bytes.Equal(whole.GetContent(), data) {
			t.Fatalf("%q streamed as %q at %q, but is %v, %v", body, data, request.GetPath(), whole, err)
		}
	})
}
