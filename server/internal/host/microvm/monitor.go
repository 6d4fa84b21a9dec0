package microvm

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/vmlink"
)

const (
	monitorTimeout  = time.Minute
	maxMonitorBytes = 1 << 20
)

// monitor speaks QMP, QEMU's control protocol. Its methods are safe for concurrent use.
type monitor struct {
	// version is QEMU's, as in "7.2".
	version string

	mu      sync.Mutex
	conn    *net.UnixConn
	lines   *vmlink.LineReader
	timeout time.Duration
	// calls numbers the commands, which tells a reply from a late one to an earlier command.
	calls int
}

// The arguments of a command that takes none, and of one that takes only text.
type (
	none  struct{}
	words map[string]string
)

func newMonitor(conn *net.UnixConn) *monitor {
	return &monitor{conn: conn, lines: vmlink.NewLineReader(conn, maxMonitorBytes), timeout: monitorTimeout}
}

// greet waits until QEMU has started.
func (m *monitor) greet() error {
	var greeting struct {
		QMP struct {
			Version struct{ QEMU struct{ Major, Minor int } }
		}
	}
	_ = m.conn.SetDeadline(time.Now().Add(m.timeout)) // if this fails, so does the read
	if err := m.read(&greeting); err != nil {
		return err
	}
	m.version = fmt.Sprint(greeting.QMP.Version.QEMU.Major, ".", greeting.QMP.Version.QEMU.Minor)
	return m.run("qmp_capabilities", none{})
}

func (m *monitor) read(message any) error {
	line, err := m.lines.Read()
	if err != nil {
		return fmt.Errorf("read from QEMU: %w", err)
	}
	return json.Unmarshal(line, message)
}

func (m *monitor) run(command string, arguments any) error {
	return m.call(command, arguments, nil, nil)
}

// call hands QEMU a file with the command, and decodes what it returns, unless those are nil.
// The arguments and the result are JSON of the command's own form.
func (m *monitor) call(command string, arguments any, file *os.File, result any) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls++
	request, err := json.Marshal(map[string]any{"execute": command, "arguments": arguments, "id": m.calls})
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	_ = m.conn.SetDeadline(time.Now().Add(m.timeout)) // if this fails, so does the write
	if _, _, err := m.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return fmt.Errorf("write to QEMU: %w", err)
	}
	for {
		var reply struct {
			ID     int
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := m.read(&reply); {
		case err != nil:
			return err
		case reply.ID != m.calls: // an event has none
		case reply.Error != nil:
			return fmt.Errorf("QEMU refused %s: %s", command, printable(reply.Error.Desc))
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}
