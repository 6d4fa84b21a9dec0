package egress

import (
	"bytes"
	"io"
	"net/http"
	"strings"
)

// maskResponse overwrites values that a host echoes, as error messages about a bad key
// often do. Stars of the same length keep Content-Length true.
func maskResponse(response *http.Response, values []string) {
	if len(values) == 0 {
		return
	}
	for _, fields := range response.Header {
		for i := range fields {
			for _, value := range values {
				fields[i] = strings.ReplaceAll(fields[i], value, strings.Repeat("*", len(value)))
			}
		}
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		response.Body = &masker{ReadCloser: response.Body, values: values}
	}
}

// masker holds back only an end that could begin a value, so streams stay prompt.
type masker struct {
	io.ReadCloser
	values  []string
	pending []byte
	ready   int // how much of pending may be given out
	err     error
}

func (m *masker) Read(p []byte) (int, error) {
	for m.ready == 0 && m.err == nil && len(p) > 0 {
		var n int
		n, m.err = m.ReadCloser.Read(p)
		m.pending = append(m.pending, p[:n]...)
		m.mask()
	}
	n := copy(p, m.pending[:m.ready])
	m.pending, m.ready = m.pending[:copy(m.pending, m.pending[n:])], m.ready-n
	if m.ready > 0 {
		return n, nil
	}
	return n, m.err
}

func (m *masker) mask() {
	for _, value := range m.values {
		for rest := m.pending; ; {
			at := bytes.Index(rest, []byte(value))
			if at < 0 {
				break
			}
			copy(rest[at:], strings.Repeat("*", len(value)))
			rest = rest[at+len(value):]
		}
	}
	m.ready = len(m.pending)
	if m.err != nil {
		return
	}
	for _, value := range m.values {
		for start := max(len(m.pending)-len(value)+1, 0); start < m.ready; start++ {
			if end := m.pending[start:]; value[:len(end)] == string(end) {
				m.ready = start
			}
		}
	}
}
