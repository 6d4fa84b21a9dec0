package main

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// maxJSONOutput bounds each stream under --json, so that a command cannot fill this machine's disk.
	maxJSONOutput = 256 << 20
	// maxHeldInMemory is the size from which a stream waits in a temporary file.
	maxHeldInMemory = 1 << 20
	encodingPiece   = 32 << 10
)

// heldOutput is one stream of a command under --json, kept until the command ends.
type heldOutput struct {
	size   int64
	memory []byte
	file   *os.File // once set, it has everything
}

func (h *heldOutput) Write(p []byte) (int, error) {
	size := h.size + int64(len(p))
	if size > maxJSONOutput {
		return 0, contract.ErrFileSizeLimit.Errorf("--json holds %s of output at most", byteSize(maxJSONOutput)).Suggest("Leave --json out to stream it.")
	}
	if size <= maxHeldInMemory {
		h.memory = append(h.memory, p...)
	} else if err := h.writeToFile(p); err != nil {
		return 0, contract.ErrFileOperation.Errorf("--json cannot hold the output in a temporary file: %w", err).
			Suggest("Set TMPDIR to a directory with room, or leave --json out to stream it.")
	}
	h.size = size
	return len(p), nil
}

func (h *heldOutput) writeToFile(p []byte) error {
	if h.file == nil {
		file, err := os.CreateTemp("", "abx-output-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // Then even a kill leaves nothing. Windows refuses, and close removes it.
		if _, err := file.Write(h.memory); err != nil {
			file.Close()
			return err
		}
		h.file, h.memory = file, nil
	}
	_, err := h.file.Write(p)
	return err
}

func (h *heldOutput) reader() io.Reader {
	if h.file == nil {
		return bytes.NewReader(h.memory)
	}
	return io.NewSectionReader(h.file, 0, h.size)
}

func (h *heldOutput) close() {
	if h.file != nil {
		h.file.Close()
		_ = os.Remove(h.file.Name())
	}
}

// writeText writes the stream as the inside of a JSON string, and reports whether it is UTF-8.
func (h *heldOutput) writeText(out io.Writer) (valid bool, err error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	pieces := bufio.NewScanner(h.reader())
	pieces.Buffer(make([]byte, encodingPiece), encodingPiece)
	pieces.Split(wholeCharacters)
	for valid = true; pieces.Scan(); encoded.Reset() {
		valid = valid && utf8.Valid(pieces.Bytes())
		if err := encoder.Encode(pieces.Text()); err != nil {
			return false, err
		}
		if _, err := out.Write(encoded.Bytes()[len(`"`) : encoded.Len()-len("\"\n")]); err != nil {
			return false, err
		}
	}
	return valid, pieces.Err()
}

// wholeCharacters is a bufio.SplitFunc that gives all there is, less a character whose end has not come.
func wholeCharacters(data []byte, atEOF bool) (advance int, token []byte, err error) {
	end := len(data)
	for at := max(0, end-utf8.UTFMax+1); at < end && !atEOF; at++ {
		if !utf8.FullRune(data[at:]) {
			end = at
		}
	}
	if end == 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

// heldResult is a finished command under --json.
type heldResult struct {
	stdout, stderr heldOutput
	exitCode       int
	stillWriting   bool
}

// write prints the result as one JSON object, a piece at a time. A stream that is not UTF-8
// also comes in base64.
func (r *heldResult) write(to io.Writer) (err error) {
	out := bufio.NewWriterSize(to, encodingPiece) // It keeps a write's error for Flush.
	streams := [...]struct {
		name  string
		held  *heldOutput
		valid bool
	}{{name: "stdout", held: &r.stdout}, {name: "stderr", held: &r.stderr}}
	fmt.Fprintln(out, "{")
	for i, stream := range streams {
		fmt.Fprintf(out, `  "%s": "`, stream.name)
		if streams[i].valid, err = stream.held.writeText(out); err != nil {
			return err
		}
		fmt.Fprintln(out, `",`)
	}
	for _, stream := range streams {
		if stream.valid {
			continue
		}
		fmt.Fprintf(out, `  "%s_base64": "`, stream.name)
		encoder := base64.NewEncoder(base64.StdEncoding, out)
		if _, err := io.Copy(encoder, stream.held.reader()); err != nil {
			return err
		}
		encoder.Close()
		fmt.Fprintln(out, `",`)
	}
	if r.stillWriting {
		fmt.Fprintln(out, `  "still_writing": true,`)
	}
	fmt.Fprintf(out, "  \"exit_code\": %d\n}\n", r.exitCode)
	return out.Flush()
}
