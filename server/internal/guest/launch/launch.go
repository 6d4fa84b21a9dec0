// Package launch reads the description with which a provider starts the server.
package launch

import (
	"encoding/base64"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/orders"
)

// Description is a provider's order to this server.
type Description struct {
	*controlv1.Launch
	starter    *os.File // waits for the outcome, or is nil
	handedOver bool
}

// Take reads the description and leaves nothing of it for children to inherit. It
// returns nil if no provider started this server.
func Take() (*Description, error) {
	source, launched := os.LookupEnv(control.LaunchEnv)
	if !launched {
		return nil, nil
	}
	d := &Description{Launch: &controlv1.Launch{}}
	_ = os.Unsetenv(control.LaunchEnv) // it cannot fail on Linux
	if err := d.read(source); err != nil {
		err = contract.ErrConfig.Errorf("read the launch description from %s: %w", control.LaunchEnv, err)
		d.Report(err)
		return nil, err
	}
	if err := orders.Check(d.Launch, d.Launch); err != nil {
		d.Report(err)
		return nil, err
	}
	for _, fd := range d.inherited() {
		syscall.CloseOnExec(fd)
	}
	// An image's or a template's settings for the server reach it as they would in a container.
	for name, value := range d.GetEnv() {
		if strings.HasPrefix(name, "ABX_SERVER_") && os.Setenv(name, value) == nil {
			delete(d.Env, name)
		}
	}
	return d, nil
}

// inherited lists the sockets that the description names.
func (d *Description) inherited() []int {
	return slices.DeleteFunc([]int{int(d.GetListenerFd()), int(d.GetRenewalFd())}, func(fd int) bool { return fd == 0 })
}

// HasOwnKernel reports whether the sandbox is a virtual machine.
func (d *Description) HasOwnKernel() bool { return d.GetRenewalFd() != 0 }

func (d *Description) read(source string) error {
	if text, ok := strings.CutPrefix(source, control.FromBase64); ok {
		return orders.Read(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)), d.Launch)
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
		return orders.Read(file, d.Launch)
	}
	if number, ok := strings.CutPrefix(source, control.FromSocket); ok {
		if fd, err := strconv.ParseUint(number, 10, 16); err == nil {
			syscall.CloseOnExec(int(fd))
			d.starter = os.NewFile(uintptr(fd), "starter")
			return orders.Read(d.starter, d.Launch)
		}
	}
	return errors.New("its value has no known form")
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
		orders.Answer(d.starter, control.NewOutcome(err))
		d.starter = nil
	}
}
