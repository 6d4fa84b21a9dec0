// Package orders passes and checks launch descriptions, for the supervisor outside a sandbox and
// for the server inside. Package handshake draws the whole exchange.
package orders

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// Check refuses a description that this server cannot obey. whole is the message that
// holds launch, or launch itself.
func Check(launch *controlv1.Launch, whole proto.Message) error {
	if err := CheckKnown(launch, whole); err != nil {
		return err
	}
	if launch.GetToken() == "" {
		return contract.ErrConfig.Errorf("the launch description has no token")
	}
	return nil
}

// CheckKnown is [Check] for a description that has no token.
func CheckKnown(launch *controlv1.Launch, whole proto.Message) error {
	refuse := func(cause string) error {
		return contract.ErrConfig.Errorf("abx-server %s cannot start a sandbox for a client of release %s: %s",
			contract.Version, cmp.Or(launch.GetRelease(), "unknown"), cause).Suggest("Use an abx-server of the same release as the client.")
	}
	if launch.GetVersion() != control.Version {
		return refuse(fmt.Sprintf("the launch description has version %d, not %d", launch.GetVersion(), control.Version))
	}
	// A setting that went unread could be a restriction.
	if hasUnknownFields(whole) {
		return refuse("it asks for a setting that this server does not know")
	}
	return nil
}

// hasUnknownFields looks at every depth: it decodes the message again without them, and
// sees whether it has shrunk.
func hasUnknownFields(message proto.Message) bool {
	encoded, err := proto.Marshal(message)
	if err != nil {
		return true
	}
	known := message.ProtoReflect().New().Interface()
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, known); err != nil {
		return true
	}
	return proto.Size(known) != len(encoded)
}
