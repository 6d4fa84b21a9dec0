# shellcheck shell=sh disable=SC2154
# As bash.sh, where there is no bash. POSIX has no way to list functions, so they are not kept.
__abx_line=$1
set --
exec 7>&2
$__abx_input || exec </dev/null

__abx_dump() {
	unset ABX_COMMAND_MARK EPOCHREALTIME EPOCHSECONDS FUNCNAME LINENO PPID PWD RANDOM SHLVL _
	unset __abx_line __abx_marker __abx_status __abx_input __abx_dir __abx_saved
	set
	export -p
	command printf 'umask '
	umask
}

__abx_save() {
	set +aeuvx
	[ ! "$__abx_saved" ] || return 0
	__abx_saved=yes
	(
		__abx_rest=$(__abx_dump) || exit
		LC_ALL=C __abx_piece='??????????????????????????????'
		__abx_piece=$__abx_piece$__abx_piece$__abx_piece$__abx_piece$__abx_piece
		__abx_piece=$__abx_piece$__abx_piece$__abx_piece$__abx_piece
		while command printf '\377%ss%.600s\0' "$__abx_marker" "$__abx_rest" && [ ${#__abx_rest} -gt 600 ]; do
			# shellcheck disable=SC2295 # it is a pattern
			__abx_rest=${__abx_rest#$__abx_piece}
		done
		command printf '\377%se%s\0' "$__abx_marker" "$(command pwd)"
	) >&7
}

__abx_end() {
	__abx_status=$?
	__abx_save
}

__abx_return() { return "$__abx_status"; }

__abx_unset() {
	case ${1%%=*} in
	ABX_COMMAND_MARK | PWD | SHLVL) ;;
	*) command unset "${1%%=*}" ;;
	esac
}

__abx_saved=''
if [ "$__abx_dir" ] && ! cd -- "$__abx_dir" 2>/dev/null; then
	printf 'The line was not run, because %s can no longer be entered. The shell is now in %s.\n' "$__abx_dir" "$PWD" >&2
	__abx_line='exit 1'
fi
if [ "$__abx_state" ]; then
	# The alias turns the list of inherited variables into commands that remove them.
	# shellcheck disable=SC2262 # eval parses later
	alias export=__abx_unset
	command eval "$(export -p)" 2>/dev/null
	unalias export
	command eval "$__abx_state" 2>/dev/null
fi
unset __abx __abx_state
trap '{ __abx_save; } 2>/dev/null' EXIT
__abx_return
