package conformance

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
)

const reportVersion = 1

// Status is how a case ended.
type Status string

// The ways in which a case ends.
const (
	Passed       Status = "passed"
	Failed       Status = "failed"
	Skipped      Status = "skipped"
	KnownFailure Status = "known_failure"
)

// Result is the outcome of one case.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Message says why the case failed or was skipped.
	Message string  `json:"message,omitempty"`
	Seconds float64 `json:"seconds"`
}

// Report is the outcome of a run. Encoded with encoding/json, it is the JSON report.
type Report struct {
	// Version is that of the report's format.
	Version int `json:"version"`
	// Target is the URL, without its query.
	Target        string   `json:"target"`
	ServerVersion string   `json:"server_version"`
	Level         Level    `json:"level"`
	Passed        int      `json:"passed"`
	Failed        int      `json:"failed"`
	Skipped       int      `json:"skipped"`
	KnownFailures int      `json:"known_failures"`
	Results       []Result `json:"results"`
}

func (r *Report) add(result Result) {
	r.Results = append(r.Results, result)
	*map[Status]*int{Passed: &r.Passed, Failed: &r.Failed, Skipped: &r.Skipped, KnownFailure: &r.KnownFailures}[result.Status]++
}

// Summary gives the counts in one line.
func (r *Report) Summary() string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped, %d known to fail", r.Passed, r.Failed, r.Skipped, r.KnownFailures)
}

type junitNote struct {
	Message string `xml:"message,attr"`
}

type junitCase struct {
	Class   string     `xml:"classname,attr"`
	Name    string     `xml:"name,attr"`
	Seconds float64    `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

// WriteJUnit writes the report as JUnit XML, in which a known failure is a skip.
func (r *Report) WriteJUnit(w io.Writer) error {
	all := junitSuite{Name: "abx conformance", Tests: len(r.Results), Failures: r.Failed, Skipped: r.Skipped + r.KnownFailures}
	for _, result := range r.Results {
		one := junitCase{Name: result.Name, Seconds: result.Seconds}
		one.Class, _, _ = strings.Cut(result.Name, "/")
		switch result.Status {
		case Failed:
			one.Failure = &junitNote{result.Message}
		case Skipped:
			one.Skipped = &junitNote{result.Message}
		case KnownFailure:
			one.Skipped = &junitNote{"known to fail: " + result.Message}
		}
		all.Cases = append(all.Cases, one)
	}
	document, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: all}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, document)
	}
	return err
}
