// Package launch reads the description with which a provider starts the server.
package launch

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// Description is a provider's order to this server.
type Description struct {
	*controlv1.Launch
	starter *os.File // waits for the outcome, or is nil
}

// Take reads the description and leaves nothing of it for children to inherit. It
// returns nil if no provider started this server.
func Take() (*Description, error) {
	source, launched := os.LookupEnv(control.LaunchEnv)
	if !launched {
		return nil, nil
	}
	d := &Description{Launch: &controlv1.Launch{}}
	if err := errors.Join(os.Unsetenv(control.LaunchEnv), d.read(source)); err != nil {
		err = contract.ErrConfig.Errorf("read the launch description from %s: %w", control.LaunchEnv, err)
		d.Report(err)
		return nil, err
	}
	if err := Check(d.Launch, d.Launch); err != nil {
		d.Report(err)
		return nil, err
	}
	if fd := d.GetListenerFd(); fd != 0 {
		syscall.CloseOnExec(int(fd))
	}
	// An image's or a template's settings for the server reach it as they would in a container.
	for name, value := range d.GetEnv() {
		if strings.HasPrefix(name, "ABX_SERVER_") && os.Setenv(name, value) == nil {
			delete(d.Env, name)
		}
	}
	return d, nil
}

func (d *Description) read(source string) error {
	if text, ok := strings.CutPrefix(source, control.FromBase64); ok {
		return Read(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)), d.Launch)
	}
	if descriptors, ok := strings.CutPrefix(source, fromServer); ok {
		return d.takeOver(descriptors)
	}
	if path, ok := strings.CutPrefix(source, control.FromFile); ok {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		_ = os.Remove(path) // a mounted secret is read-only
		return Read(file, d.Launch)
	}
	if number, ok := strings.CutPrefix(source, control.FromSocket); ok {
		if fd, err := strconv.ParseUint(number, 10, 16); err == nil {
			syscall.CloseOnExec(int(fd))
			d.starter = os.NewFile(uintptr(fd), "starter")
			return Read(d.starter, d.Launch)
		}
	}
	return errors.New("its value has no known form")
}

// Read decodes all that r holds into message.
func Read(r io.Reader, message proto.Message) error {
	const limit = 2 * control.MaxBytes // a supervisor adds to what it was given
	encoded, err := io.ReadAll(io.LimitReader(r, limit))
	if err != nil {
		return err
	}
	if len(encoded) == limit {
		return errors.New("it is too large")
	}
	return proto.Unmarshal(encoded, message)
}

// Check refuses a description that this server cannot obey. whole is the message that
// holds launch, or launch itself.
func Check(launch *controlv1.Launch, whole proto.Message) error {
	refuse := func(cause string) error {
		return contract.ErrConfig.Errorf("abx-server %s cannot start a sandbox for a client of release %s: %s",
			contract.Version, cmp.Or(launch.GetRelease(), "unknown"), cause).Suggest("Use an abx-server of the same release as the client.")
	}
	if launch.GetVersion() != control.Version {
		return refuse(fmt.Sprintf("the launch description has version %d, not %d", launch.GetVersion(), control.Version))
	}
	// A setting that went unread could be a restriction.
	known := whole.ProtoReflect().New().Interface()
	encoded, err := proto.Marshal(whole)
	if err != nil || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, known) != nil || proto.Size(known) != len(encoded) {
		return refuse("it asks for a setting that this server does not know")
	}
	if launch.GetToken() == "" {
		return contract.ErrConfig.Errorf("the launch description has no token")
	}
	return nil
}

// Listener returns the socket that the provider made for this server, or nil.
func (d *Description) Listener() (net.Listener, error) {
	if d.GetListenerFd() == 0 {
		return nil, nil
	}
	file := os.NewFile(uintptr(d.GetListenerFd()), "listener")
	defer file.Close()
	return net.FileListener(file)
}

// Report tells a provider that is waiting whether the server is ready. Only the first
// call counts.
func (d *Description) Report(err error) {
	if d.starter != nil {
		Answer(d.starter, err)
		d.starter = nil
	}
}

// Answer sends the outcome of a start and closes the socket. It reports whether anyone
// was still there to hear it.
func Answer(starter *os.File, outcome error) bool {
	defer starter.Close()
	encoded, err := proto.Marshal(control.NewOutcome(outcome))
	if err == nil {
		_, err = starter.Write(encoded)
	}
	return err == nil
}
