# shellcheck shell=sh
# Runs shell cells where there is no bash. The code engine's kernel.go describes the protocol.
# A request is three lines with the escapes of printf %b: commands that set the cell's
# variables, the cell, and commands that put the variables back.

# Copies, because a cell may redirect the originals.
exec 7<&3 8>&1 9>&2 3<&-
__abx_marker=$ABX_KERNEL_MARKER __abx_status=0 __abx_interrupted=''
unset ABX_KERNEL ABX_KERNEL_MARKER

__abx_send() {
	printf '\377%s' "$__abx_marker" >&8
	printf '%s\n' "$1" >&7
}

__abx_fail() {
	__abx_send "{\"type\":\"error\",\"name\":\"$1\",\"value\":\"$2\",\"traceback\":\"\"}"
}

__abx_run() {
	trap '__abx_interrupted=yes; return 130' INT
	__abx_send '{"type":"started"}'
	# The loop catches a stray break, and "command" keeps a syntax error from ending the shell.
	# shellcheck disable=SC2043
	for _ in once; do
		command eval "$__abx_code" 7<&- 8>&- 9>&-
	done
}

__abx_report() {
	if [ "$__abx_interrupted" ]; then
		__abx_fail Interrupted 'the cell was interrupted'
	elif [ "$__abx_status" = 2 ] && ! printf '%s\n' "$__abx_code" | /bin/sh -n 2>/dev/null; then
		__abx_fail SyntaxError 'the cell has a syntax error'
	elif [ "$__abx_status" != 0 ]; then
		__abx_fail ExitStatus "$__abx_status"
	fi
	printf '\377%s' "$__abx_marker" >&9
	__abx_send '{"type":"done"}'
}

while __abx_report; { IFS= read -r __abx_before && IFS= read -r __abx_code && IFS= read -r __abx_after; } <&7; do
	__abx_interrupted='' __abx_code=$(printf %b "$__abx_code")
	eval "$(printf %b "$__abx_before")"
	__abx_run
	{
		__abx_status=$?
		set +eux
	} 2>/dev/null
	trap '' INT
	eval "$(printf %b "$__abx_after")"
done
