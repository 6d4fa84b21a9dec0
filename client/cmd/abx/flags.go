package main

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/mebibytes"
)

// duration is a flag in seconds, or with a unit as in 10m.
type duration time.Duration

func (d *duration) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New("give seconds, or a time such as 10m")
	}
	*d = duration(parsed)
	return nil
}

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "seconds" }

// limit bounds ctx by d, unless that is zero.
func (d *duration) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if *d == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(*d))
}

// size is a flag in MiB, or with a unit as in 2G.
type size int64

func (s *size) Set(text string) error {
	n, err := strconv.ParseInt(text, 0, 64)
	if err != nil {
		n, err = mebibytes.Parse(text)
	}
	*s = size(n)
	return err
}

func (s *size) String() string { return strconv.FormatInt(int64(*s), 10) }
func (*size) Type() string     { return "size" }

const sizeUsage = ", in `MiB` or with a unit as in 2G"

// signalFlag is a signal's number, or its name with or without SIG.
type signalFlag syscall.Signal

func (s *signalFlag) Set(text string) error {
	if number, err := strconv.ParseInt(text, 0, 32); err == nil {
		*s = signalFlag(number)
		return nil
	}
	*s = signalFlag(signalNamed("SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")))
	if *s == 0 {
		return errors.New("give a number, or a name such as TERM, KILL or INT")
	}
	return nil
}

func (s *signalFlag) String() string { return strconv.Itoa(int(*s)) }
func (*signalFlag) Type() string     { return "signal" }

// pairs is a repeatable K=V flag. Unlike pflag's own, it leaves commas and quotes alone.
type pairs map[string]string

func (p pairs) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("write it as K=V")
	}
	p[key] = value
	return nil
}

func (pairs) String() string { return "" }
func (pairs) Type() string   { return "K=V" }

// variables is pairs where a bare name takes its value from this program's
// environment, which keeps a secret out of the argument list.
type variables struct{ pairs }

func (v variables) Set(text string) error {
	if value, set := os.LookupEnv(text); set {
		text += "=" + value
	}
	return v.pairs.Set(text)
}

func (v variables) entries() []string {
	var entries []string
	for name, value := range v.pairs {
		entries = append(entries, name+"="+value)
	}
	return entries
}

const envUsage = "set a variable; a bare name passes on your own"
