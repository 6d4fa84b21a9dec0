package envd_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// BenchmarkStart sets the face, under a client that decodes nothing, beside os/exec.
func BenchmarkStart(b *testing.B) {
	const large = 64 << 20
	flood := []string{"head", "-c", strconv.Itoa(large), "/dev/zero"}
	for _, c := range []struct {
		name, codec string
		marshal     func(proto.Message) ([]byte, error)
		argv        []string
		size        int64
	}{
		{"true", "proto", proto.Marshal, []string{"true"}, 0},
		{"stdout-proto", "proto", proto.Marshal, flood, large},
		{"stdout-json", "json", protojson.Marshal, flood, large},
	} {
		b.Run(c.name, func(b *testing.B) {
			f := serveWithLog(b, "", 0)
			message, err := c.marshal(&envdv1.StartRequest{Stdin: new(false), Process: &envdv1.ProcessConfig{Cmd: c.argv[0], Args: c.argv[1:]}})
			check(b, err)
			frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
			buffer := make([]byte, 256<<10)
			var ours, floor time.Duration
			for b.Loop() {
				began := time.Now()
				request, _ := http.NewRequest("POST", f.url+"/process.Process/Start", bytes.NewReader(frame))
				request.Header.Set("Content-Type", "application/connect+"+c.codec)
				reply, err := f.Do(request)
				check(b, err)
				var end tail
				size, err := io.CopyBuffer(&end, reply.Body, buffer)
				check(b, err, reply.Body.Close())
				if size < c.size || !bytes.Contains(end, []byte("exit status 0")) {
					b.Fatalf("got %d bytes that end in %q", size, end)
				}
				middle := time.Now()
				cmd := exec.Command(c.argv[0], c.argv[1:]...)
				cmd.Stdout, cmd.Stderr = new(tail), new(tail)
				check(b, cmd.Run())
				ours, floor = ours+middle.Sub(began), floor+time.Since(middle)
			}
			b.ReportMetric(float64(ours)/float64(b.N), "ns/op")
			b.ReportMetric(float64(ours)/float64(floor), "x-os/exec")
		})
	}
}

// tail keeps the last bytes that are written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	const kept = 256
	*t = append(*t, data[max(0, len(data)-kept):]...)
	*t = (*t)[max(0, len(*t)-kept):]
	return len(data), nil
}
