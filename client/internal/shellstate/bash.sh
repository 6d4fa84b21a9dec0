# shellcheck shell=bash disable=SC2154
# Restores a state, and prepares to report the next. shellstate.go sets the variables used here.
# The state is one quoted word. "builtin" passes over the user's functions of the same names.
__abx_line=$1
set --
exec {__abx_fd}>&2
$__abx_input || exec </dev/null

# Sets __abx_names to the variables that are the user's, and not the shell's or this process's.
__abx_list() {
	__abx_names=()
	builtin eval "builtin set -- $__abx_all"
	for __abx_name; do
		case $__abx_name in
		BASH_ENV) ;;
		_ | __abx* | ABX_COMMAND_MARK | BASH | BASH_* | BASHOPTS | BASHPID | DIRSTACK | EPOCHREALTIME | EPOCHSECONDS | EUID) continue ;;
		FUNCNAME | GROUPS | HISTCMD | LINENO | PIPESTATUS | PPID | PWD | RANDOM | SECONDS | SHELLOPTS | SHLVL | SRANDOM | UID) continue ;;
		esac
		__abx_names+=("$__abx_name")
	done
}
# shellcheck disable=SC2016
printf -v __abx_all '"${!%s@}" ' {A..Z} {a..z} _

__abx_dump() {
	builtin umask -p
	for ((__abx_name = ${#DIRSTACK[@]} - 1; __abx_name > 0; __abx_name--)); do
		builtin printf 'pushd -n -- %q\n' "${DIRSTACK[__abx_name]}"
	done
	__abx_list
	builtin declare -p -- "${__abx_names[@]}"
	# A function may have been defined while extglob was on.
	builtin echo 'shopt -s extglob'
	builtin unset -f __abx_list __abx_dump __abx_save __abx_end __abx_return
	builtin declare -f
	# shellcheck disable=SC2016
	builtin printf '{ builtin eval "builtin shopt -u ${BASHOPTS//:/ }"; builtin shopt -s %s\n' "${BASHOPTS//:/ }"
	builtin alias -p
	builtin echo '}'
}

__abx_save() {
	builtin set +aeuvxET -o pipefail
	builtin trap - DEBUG ERR RETURN
	[[ $__abx_fd ]] || return 0
	[[ ${PWD-} == /* && $PWD -ef . ]] || PWD=$(builtin pwd)
	__abx_dump | {
		# Unlike an assignment, this does not end the shell if a profile has made one read-only.
		builtin export LC_ALL=C TMOUT=0
		while builtin read -r -N 800 __abx_name || [[ $__abx_name ]]; do
			builtin printf '\377%ss%q\0' "$__abx_marker" "$__abx_name"
		done
	} >&"$__abx_fd" && builtin printf '\377%se%s\0' "$__abx_marker" "${PWD-}" >&"$__abx_fd"
	__abx_fd=''
}

# The line may have replaced the trap, so its end is handled here too.
__abx_end() {
	__abx_status=$?
	__abx_save
}

__abx_return() { return "$__abx_status"; }

shopt -s expand_aliases
if [[ $__abx_dir ]] && ! cd -- "$__abx_dir" 2>/dev/null; then
	printf 'The line was not run, because %s can no longer be entered. The shell is now in %s.\n' "$__abx_dir" "$PWD" >&2
	__abx_line='builtin exit 1'
fi
if [[ $__abx_state ]]; then
	__abx_list
	unset -v "${__abx_names[@]}"
	eval "eval $__abx_state" >/dev/null 2>&1
fi
\builtin unset __abx __abx_state __abx_names
\builtin trap '{ __abx_save; } 2>/dev/null' EXIT
__abx_return
