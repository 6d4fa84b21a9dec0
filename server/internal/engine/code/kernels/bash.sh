# shellcheck shell=bash
# Runs bash cells for the code engine, whose kernel.go describes the protocol. A request
# is NUL-terminated fields: any number of NAME=value, an empty one, and the code.

# Copies, because a cell may redirect the originals.
exec {__abx_control}<&3 {__abx_stdout}>&1 {__abx_stderr}>&2 3<&-
__abx_marker=$ABX_KERNEL_MARKER __abx_running='' __abx_status=0 __abx_start=$PWD
unset ABX_KERNEL ABX_KERNEL_MARKER

__abx_send() {
	builtin printf '\377%s' "$__abx_marker" >&"$__abx_stdout"
	builtin printf '%s\n' "$1" >&"$__abx_control"
}

__abx_fail() {
	__abx_send "{\"type\":\"error\",\"name\":\"$1\",\"value\":\"$2\",\"traceback\":\"\"}"
}

# Ends the cell and not the shell. Under extdebug, a DEBUG trap that gives 2 returns
# from a function or a sourced file, and it does so until the top is reached.
__abx_abort() {
	[[ $__abx_running && $BASHPID == "$$" ]] || return 0
	__abx_running='' __abx_aborted=$1
	set +ex
	shopt -s extdebug
	trap '__abx_unwind' DEBUG
}

__abx_unwind() {
	[[ ${FUNCNAME[-1]} != source ]] || return 2
}

__abx_read() {
	local field
	__abx_restore=()
	while IFS= builtin read -r -d '' -u "$__abx_control" field || builtin exit 0; [[ $field ]]; do
		local name=${field%%=*}
		if [[ -v $name ]]; then __abx_restore+=("$name=${!name}"); else __abx_restore+=("$name"); fi
		export "${field?}"
	done
	IFS= builtin read -r -d '' -u "$__abx_control" __abx_code
}

__abx_report() {
	local field
	for field in "${__abx_restore[@]}"; do
		if [[ $field == *=* ]]; then export "${field?}"; else unset "$field"; fi
	done
	if [[ $__abx_aborted == interrupt ]]; then
		__abx_fail Interrupted 'the cell was interrupted'
	elif ((__abx_status == 2)) && ! "$BASH" -O extglob -n <<<"$__abx_code" 2>/dev/null; then
		__abx_fail SyntaxError 'the cell has a syntax error'
	elif ((__abx_status != 0)); then
		__abx_fail ExitStatus "$__abx_status"
	fi
	builtin printf '\377%s' "$__abx_marker" >&"$__abx_stderr"
	__abx_send '{"type":"done"}'
}

# The cell is sourced at the top level, so that what it declares is global.
__abx_restore=() __abx_aborted=''
while __abx_report; __abx_read; do
	__abx_aborted=''
	# If the directory has been removed, go back to the one in which the context began.
	[[ . -ef $PWD ]] || [[ $(builtin command readlink /proc/$$/cwd) != *' (deleted)' ]] || builtin cd -- "$__abx_start" 2>/dev/null || :
	set -E
	trap '__abx_abort interrupt' INT
	trap '{ __abx_status=$?; [[ $- != *e* ]] || __abx_abort "$__abx_status"; } 2>/dev/null' ERR
	__abx_running=yes
	__abx_send '{"type":"started"}'
	# The loop catches a stray break.
	# shellcheck disable=SC2043,SC1091
	for _ in once; do
		[[ $__abx_aborted ]] || source /dev/fd/63 63<<<"$__abx_code"
	done
	{
		__abx_status=$? __abx_running=''
		set +euxo pipefail
	} 2>/dev/null
	if [[ $__abx_aborted ]]; then
		trap - DEBUG
		shopt -u extdebug
		[[ $__abx_aborted == interrupt ]] || __abx_status=$__abx_aborted
	fi
done
