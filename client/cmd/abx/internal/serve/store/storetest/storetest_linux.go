package storetest

import (
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// Postgres is a PostgreSQL server that lasts as long as a test. It listens only on a socket in its own directory.
type Postgres struct {
	dir       string
	databases atomic.Int32
}

// StartPostgres starts a server from Debian's package, or from PATH.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	initdb := "initdb"
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		initdb = found[len(found)-1]
	}
	initdb = testbed.Need(t, initdb)
	dir, err := os.MkdirTemp("", "abx-pg") // a socket's path must be short
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		const nobody = 65534
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		check(t, os.Chown(dir, nobody, nobody))
	}
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, append([]string{"-D", filepath.Join(dir, "data")}, args...)...)
		cmd.Dir, cmd.SysProcAttr = dir, attributes
		return cmd
	}
	if output, err := command(initdb, "--no-sync", "--auth=trust", "--username=abx", "--encoding=UTF8", "--no-locale").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	server := command(filepath.Join(filepath.Dir(initdb), "postgres"), "-k", dir, "-c", "listen_addresses=", "-c", "fsync=off")
	check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGQUIT)
		_ = server.Wait()
	})
	p := &Postgres{dir: dir}
	testbed.Eventually(t, "PostgreSQL answers", func() bool { return p.Exec("SELECT 1") == nil })
	return p
}

func (p *Postgres) url(database string) string {
	return "postgres://abx@/" + database + "?host=" + url.QueryEscape(p.dir)
}

// Exec runs a statement as the server's administrator.
func (p *Postgres) Exec(statement string) error {
	db, err := sql.Open("pgx", p.url("postgres"))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(statement)
	return err
}

// NewDatabase returns the URL of an empty database.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("test", p.databases.Add(1))
	check(t, p.Exec("CREATE DATABASE "+name))
	return p.url(name)
}

// OnEach runs tests side by side, each on an empty SQLite file and on an empty PostgreSQL database.
func OnEach(t *testing.T, tests map[string]func(t *testing.T, location string)) {
	run := func(t *testing.T, newDatabase func(testing.TB) string) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, newDatabase(t))
			})
		}
	}
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		run(t, func(t testing.TB) string {
			return store.SQLitePrefix + filepath.Join(t.TempDir(), "a dir?#%", "state.db")
		})
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		run(t, StartPostgres(t).NewDatabase)
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
