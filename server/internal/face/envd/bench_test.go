package envd_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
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

// BenchmarkFiles writes over a file and reads it back, beside a bare handler that is not atomic.
func BenchmarkFiles(b *testing.B) {
	for name, size := range map[string]int{"1KiB": 1 << 10, "64MiB": 64 << 20} {
		b.Run(name, func(b *testing.B) {
			f := serve(b, "")
			bare := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == "GET" {
					http.ServeFile(w, r, f.dir+"/bare")
					return
				}
				_ = os.Remove(f.dir + "/bare") // Truncating would make ext4 flush, and slow the floor.
				if file, err := os.Create(f.dir + "/bare"); err == nil {
					_, _ = io.Copy(file, r.Body)
					file.Close()
				}
			}))
			defer bare.Close()
			content, buffer := make([]byte, size), make([]byte, 256<<10)
			transfer := func(base string) time.Duration {
				began := time.Now()
				var got int64
				for method, body := range [...][]byte{content, nil} {
					request, _ := http.NewRequest([...]string{"POST", "GET"}[method], base+"/files?path=f", bytes.NewReader(body))
					request.Header.Set("Content-Type", "application/octet-stream")
					reply, err := f.Do(request)
					check(b, err)
					got, err = io.CopyBuffer(new(tail), reply.Body, buffer)
					check(b, err, reply.Body.Close())
				}
				if got != int64(size) {
					b.Fatalf("read back %d bytes", got)
				}
				return time.Since(began)
			}
			var ours, floor time.Duration
			for b.Loop() {
				ours, floor = ours+transfer(f.url), floor+transfer(bare.URL)
			}
			b.ReportMetric(float64(ours)/float64(b.N), "ns/op")
			b.ReportMetric(float64(ours)/float64(floor), "x-bare-handler")
		})
	}
}
