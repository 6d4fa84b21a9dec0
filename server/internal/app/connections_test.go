package app

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestConnectionsPastTheLimitAreRefused(t *testing.T) {
	limit, closed := &connections{limit: 2}, make(chan struct{}, 4)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if limit.track(conn, state); state == http.StateClosed {
			closed <- struct{}{}
		}
	}
	server.Start()
	defer server.Close()
	ask := func(want string) net.Conn {
		t.Helper()
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		if body, _ := io.ReadAll(reply.Body); !strings.Contains(string(body), want) {
			t.Fatalf("got %s: %s", reply.Status, body)
		}
		return conn
	}
	first := ask("not found")
	ask("not found")
	ask("2 connections")
	first.Close()
	<-closed
	<-closed
	ask("not found")
}
