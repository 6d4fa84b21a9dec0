package control

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
)

// serveJournal answers a GET of control.JournalPath.
func (f *Face) serveJournal(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	after, afterErr := strconv.ParseUint(query.Get("after"), 10, 64)
	seconds, waitErr := strconv.ParseUint(query.Get("wait"), 10, 16)
	if afterErr != nil || waitErr != nil {
		refuse(w, contract.ErrInvalidArgument.Errorf("after must be a sequence number, and wait at most 65535 seconds"))
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	// A reader that waits must not hold up the server's exit.
	defer context.AfterFunc(f.serving, cancel)()
	reply(w, f.journal.Read(ctx, after))
}

func reply(w http.ResponseWriter, message proto.Message) {
	body, err := proto.Marshal(message)
	if err != nil {
		refuse(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/proto")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body) // a reader that has gone asks again
}
