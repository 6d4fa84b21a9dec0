#!/bin/sh
# Tests slug.sh, and writes the results to report.txt.
check() {
	got=$(sh slug.sh "$1")
	if [ "$got" = "$2" ]; then echo "ok    $1"; else echo "FAIL  $1: got $got, want $2"; fi
}
{
	check 'hello world' hello-world
	check 'a, b & c' a-b-c
	check 'Agent Sandbox' agent-sandbox
} | tee report.txt
! grep -q FAIL report.txt
